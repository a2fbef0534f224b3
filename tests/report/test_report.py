import csv
import io
import re
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kernelyard.report import MEDIA_TYPES, render
from kernelyard.report.ranking import add_ranks
from kernelyard.report.wording import one_line
from kernelyard.schema import Change, Device, Job, Row, State, TestResult, Timing

GPU = Device(uuid="GPU-0", name="NVIDIA H100", vendor="cuda", arch="sm_90", driver="580.1")
CPU = Device(uuid="cpu", name="A processor", vendor="cpu", arch="x86_64")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def timing(us, timer="graph", **more):
    return Timing(median_us=us, low_us=us * 0.99, high_us=us * 1.01, samples=9, timer=timer, **more)


def row(impl, cold=None, params=None, **more):
    more = {"status": "ok", "timings": {"cold": cold} if cold else {}} | more
    return Row(params={"hidden": 320, "batch": 16} if params is None else params, impl=impl, **more)


def change(ratio, verdict, regression=False):
    interval = {"low": ratio - 0.01, "high": ratio + 0.01}
    return Change(ratio=ratio, verdict=verdict, baseline_us=10, regression=regression, **interval)


def job(*rows, **more):
    defaults = {"id": "abc", "kind": "bench", "state": "passed", "request": {}, "device": GPU}
    return Job(rows=list(rows), **defaults | more)


def cells(job):
    """The lines of the Markdown's tables."""
    lines = [line for line in render(job, "md").splitlines() if line.startswith("| ") and "---" not in line]
    return [line[2:-2].split(" | ") for line in lines]


def records(job):
    return list(csv.DictReader(io.StringIO(render(job, "csv"))))


def junit(job):
    return ElementTree.fromstring(render(job, "junit").encode())


def test_json_has_the_ranking_that_the_tables_show():
    rows = [row("slow", timing(9)), row("best", timing(2)), row("tied", timing(2.01))]
    rows += [row("other work", timing(1), differs="x"), row("other timer", timing(1, "profiler"))]
    rows += [row("wrong", timing(1), status="wrong"), row("alone", timing(5), params={"batch": 1})]
    add_ranks(ended := job(*rows))
    ranked = Job.model_validate_json(render(ended, "json"))
    assert [each.timings["cold"].rank for each in ranked.rows] == [3, 1, 1, None, None, None, 1]


def test_a_commands_report_shows_it_without_credentials():
    ran = job(request={"command": ["git", "clone", "https://me:hunter2@example.invalid/a b"]})
    assert "git clone 'https://example.invalid/a b'" in render(ran, "text")
    assert "hunter2" not in render(ran, "json")
    assert (junit(ran).get("tests"), junit(ran).get("failures")) == ("1", "0")


def test_the_table_in_a_terminal():
    rows = []
    for hidden, batch, us in [(4096, 16, 2.0), (4096, 256, 120.0), (320, 16, 1.5), (320, 256, 1900.0)]:
        params = {"hidden": hidden, "batch": batch}
        rows += [
            row("ours", timing(us, gbps=600.0, peak_share=0.2), params),
            row("triton", timing(us * (1.5 if batch == 16 else 1.01)), params),
            row("torch", timing(us / 2), params, differs="bf16 out"),
            row("aiter", None, params, status="skipped", detail="not installed"),
        ]
    environment = {"torch": "2.11", "image": None, "source": {"digest": "d" * 64, "commit": None}}
    assert render(job(*rows, environment=environment), "text") == (
        """\
PASSED: rmsnorm on NVIDIA H100 (sm_90)
======================================

cold: median µs
---------------

A graph of calls on distinct inputs, replayed with the cache flushed: the cost inside a model.

hidden=4096
  batch   ours    triton    torch [1]  best GB/s  of peak
     16   2.00 *    3.00     1.00          600.0    20.0%
    256  120.0 =   121.2 =  60.00          600.0    20.0%

hidden=320
  batch  ours    triton    torch [1]  best GB/s  of peak
     16  1.50 *    2.25    0.750          600.0    20.0%
    256  1900 =    1919 =  950.0          600.0    20.0%

Notes
-----

- * fastest
- = tied for fastest: the intervals overlap, and the times are as close as two runs of one code
- [1] different work, not ranked: bf16 out
- Skipped throughout: aiter (not installed)

job abc · driver 580.1 · torch 2.11 · source digest dddddddddddd
"""
    )


def test_another_timer_is_marked_and_not_ranked():
    timed = job(row("a", timing(1, "profiler")), row("b", timing(2)), row("c", timing(3)))
    assert cells(timed)[1] == ["16", r"1.00 \[1\]", r"**2.00** \*", "3.00"]
    assert "[1] timed by the profiler" in render(timed, "text")


def test_a_lone_rival_is_not_called_fastest():
    assert "fastest" not in render(job(row("a", timing(1, "profiler")), row("b", timing(2))), "text")


def test_lines_follow_the_last_parameter_that_varies():
    rows = [row("a", timing(n), {"n": n, "dtype": "bf16"}) for n in (1, 2)]
    assert cells(job(*rows)) == [["n", "a"], ["1", "1.00"], ["2", "2.00"]]
    assert "dtype=bf16" in render(job(*rows), "text")
    assert cells(job(row("a", timing(1), {}))) == [["a"], ["1.00"]]


def test_cold_leads_whatever_order_the_modes_ran_in():
    text = render(job(row("a", timings={"call": timing(9, "events"), "cold": timing(1)})), "text")
    assert text.index("cold: median") < text.index("call: median")
    assert "[1]" not in text


@pytest.mark.parametrize("format", ["text", "md", "csv", "junit"])
def test_every_report_carries_the_cautions(format):
    rows = [row("a", timings={"call": timing(7, "wall")})]
    report = render(job(*rows, device=CPU, warnings=["shared GPU"]), format)
    assert report.index("CPU run") < report.index("shared GPU")
    assert format == "csv" or report.index("shared GPU") < report.index("7.00")
    assert "CPU" not in render(job(row("a", timing(1))), format)


def test_a_comparison_puts_regressions_first():
    compared = job(
        row("steady", timing(10, change=change(1, "same"))),
        row("slow", timing(11, change=change(1.1, "slower", True))),
        row("slowest", timing(20, change=change(2, "slower", True))),
        row("added", timing(5), versus="new"),
        row("gone", status="skipped", detail="no longer in the suite", versus="lost"),
        state="failed",
    )
    text = render(compared, "text")
    order = [
        "FAILED",
        "than 3%",
        "slowest (",
        "slow (",
        "gone (",
        "1 same, 2 slower",
        "added (",
        "cold: median",
    ]
    assert sorted(order, key=text.index) == order
    assert cells(compared)[1][2:] == ["10.00", "20.00", "**2.000 (1.990–2.010)**"]
    ratios = cells(compared)[4]
    assert ratios[1:3] == ["1.000 (0.990–1.010) same", "**1.100 (1.090–1.110)** REGRESSION"]
    assert ratios[4:] == ["new", "lost"]
    failed = [case.get("name").split()[0] for case in junit(compared).findall(".//testcase[failure]")]
    assert failed == ["slow", "slowest", "gone", "job"]
    assert records(compared)[2].items() >= {"ratio_low": "1.99", "regression": "True"}.items()


def test_wrong_and_raised_rows_and_warnings_are_listed_once():
    broken = job(
        *(row("a", None, {"n": n}, status="raised", detail="out of memory") for n in range(3)),
        row("b", None, {"n": 0}, status="wrong", detail="5 of 8 elements differ"),
        row("b", timing(1), {"n": 1}, warnings=["throttled"]),
        state="failed",
    )
    text = render(broken, "text")
    for line in (
        "a (n=0) and 2 more: out of memory",
        "b (n=0): 5 of 8 elements differ",
        "b (n=1): throttled",
    ):
        assert line in text
    assert cells(broken)[1:] == [["0", "raised", "wrong"], ["1", "raised", "1.00"], ["2", "raised", "-"]]
    assert junit(broken).attrib == {"tests": "6", "failures": "2", "errors": "3", "skipped": "0"}


def test_checks_without_timings():
    checked = job(row("a"), row("b", status="wrong"), kind="test")
    assert cells(checked) == [["batch", "a", "b"], ["16", "ok", "wrong"]]
    assert [record["status"] for record in records(checked)] == ["ok", "wrong"]


def test_a_pytest_job():
    tests = [
        TestResult(id="t.py::test_a[x::y]", outcome="passed", duration_s=1),
        TestResult(id="t.py::test_b", outcome="failed", duration_s=0.5, message="assert 1 == 2\nmore"),
    ]
    tested = job(kind="test", state="failed", request={"pytest": []}, tests=tests)
    assert "1 failed, 1 passed in 1.5 s\n\nFAILED t.py::test_b\n\n    assert 1 == 2" in render(tested, "text")
    first, second, _ = junit(tested).iter("testcase")
    assert first.attrib == {"classname": "t.py", "name": "test_a[x::y]", "time": "1.000"}
    assert second.find("failure").get("message") == "assert 1 == 2"
    assert [record["outcome"] for record in records(tested)] == ["passed", "failed"]


@pytest.mark.parametrize("state", State)
@pytest.mark.parametrize("rows", [[], [row("a", timing(1))]])
def test_only_a_passed_job_passes_in_junit(state, rows):
    ended = job(*rows, state=state, device=None, progress={"done": 1, "total": 18})
    root = junit(ended)
    assert (root.get("failures") == root.get("errors") == "0") == (state == State.PASSED)
    assert {record["state"] for record in records(ended)} == {state}
    assert render(ended, "text").startswith(state.upper())
    assert ("1 of 18 cases" in render(ended, "text")) == bool(rows)


def test_a_job_of_many_failures_still_fits_in_a_comment():
    tests = [TestResult(id=f"t{n}", outcome="failed", duration_s=0, message="x" * 9000) for n in range(500)]
    assert len(render(job(tests=tests), "md")) < 65_536


def test_no_format_shows_credentials():
    url = "https://me:hunter2@example.invalid/a"
    request = {"source": {"git": url}, "labels": {"origin": url}}
    assert not [format for format in MEDIA_TYPES if "hunter2" in render(job(request=request), format)]
    plain = job(row("a", timing(1)))
    assert Job.model_validate_json(render(plain, "json")) == plain


def test_a_label_named_like_a_fact_hides_nothing():
    labelled = job(environment={"seed": 1}, request={"labels": {"job": "ci-7", "seed": "2", "pr": "3"}})
    assert "job abc · driver 580.1 · seed 1 · label.job ci-7 · label.seed 2 · pr 3" in render(
        labelled, "text"
    )


def test_a_parameter_named_like_a_csv_column_hides_nothing():
    (record,) = records(job(row("a", timing(1), {"mode": "fast", "shift": -1})))
    assert (record["param.mode"], record["mode"], record["shift"]) == ("fast", "cold", "-1")


def test_markdown_mentions_nobody_and_links_nowhere():
    report = render(job(warnings=["@team #12 https://example.invalid www.example.invalid"]), "md")
    assert not re.search(r"@\w|#12|[^\\]://|www\.", report)


def test_colours_are_dropped_and_other_controls_are_spelled_out():
    message = "\x1b[01;31m\x1b[Kerror:\x1b[m\x1b[K no \x1b[2Jway"
    assert r"error: no \x1b[2Jway" in render(job(error={"kind": "build", "message": message}), "text")


def speaking(text):
    return job(
        row(text, timing(1), {text: text, "n": text}, differs=text, warnings=[text]),
        row(text + "2", None, {text: text, "n": text}, status="wrong", detail=text),
        state="failed",
        warnings=[text],
        error={"kind": "build", "message": text},
        environment={"torch": text},
    )


def structure(job):
    tokens = MARKDOWN.parse(render(job, "md"))
    return [part.type for token in tokens for part in [token, *(token.children or ())] if part.type != "text"]


PIECES = [*"`*_[]()<>|~&#!\\-+=@1. \n\r\t\x00\x1b\x9b\u202e\uffffé", "```", "<b>", "&amp;", "[a](b)", "    "]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).filter(one_line))
@example("\x1b[2J[bold]=cmd|' /C calc'!A0")
@example(" =1+1")
def test_users_text_stays_text(text):
    hostile = speaking(text)
    assert structure(hostile) == structure(speaking("plain"))
    shown = [part.content for token in MARKDOWN.parse(render(hostile, "md")) for part in token.children or ()]
    assert one_line(text) in [content.replace("\u200b", "") for content in shown]
    assert render(hostile, "text").replace("\n", "").replace("\t", "").isprintable()
    assert junit(hostile).get("tests") == "3"
    header, *lines = csv.reader(io.StringIO(render(hostile, "csv")))
    assert [len(line) for line in lines] == [len(header)] * 2
    assert not [cell for cell in header + lines[0] + lines[1] if cell.lstrip().startswith(tuple("=+-@"))]

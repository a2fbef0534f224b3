import subprocess
import sys
from xml.etree import ElementTree

import pytest

from kernelyard.report import charts, render
from kernelyard.report.drawing import MAX_PANELS
from tests.service.stored import MARKUP, job, row, timing


def words(job, mode=None):
    chart = ElementTree.fromstring(render(job, "svg", mode).encode())
    assert not [element for element in chart.iter() if element.tag.endswith(("script", "img", "image"))]
    return " ".join(" ".join(text.text.split()) for text in chart.findall(".//{*}text"))


def test_the_curves_hold_the_jobs_figures(monkeypatch):
    monkeypatch.setattr(charts, "draw", lambda title, notes, panels: panels)
    (panel,) = render(
        job(
            row(0, params={"n": 8}, timings={"cold": timing(4, ratio=2, peak_share=0.25)}),
            row(8, params={"n": 64}, timer="profiler"),
            row(1, "theirs", params={"n": 8}, differs="bf16 out"),
            row(1, "theirs", params={"n": 64}, status="wrong"),
        ),
        "svg",
    )
    assert {curve.label: [mark[:2] for mark in marks] for curve, marks in panel.curves.items()} == {
        "ours": [(8, 4)],
        "ours, baseline": [(8, 2)],
        "ours (by the profiler)": [(64, 8)],
        "theirs (bf16 out)": [(8, 1)],
        "measured ceiling": [(8, 1)],
    }
    assert next(iter(panel.curves.values())) == [(8, 4, 3.96, 4.04)]


def test_a_chart_carries_the_verdict_and_cautions_and_keeps_text_as_text():
    rows = [row(2, "_mine", params={"kind": kind}) for kind in ("$\\frac{$", "\x00<b>")]
    text = words(job(*rows, state="failed", warnings=[f"SHARED {MARKUP}"]), "hot")
    for expected in ("FAILED: rmsnorm", f"SHARED {MARKUP}", "hot: median", "_mine", "$\\frac{$", "\\x00<b>"):
        assert expected in text


@pytest.mark.parametrize("values", [[0, -1], [10**400, 0.5]])
def test_values_that_are_no_sizes(values):
    assert "ours" in words(job(*(row(2, params={"n": value}) for value in values)))


def test_no_timings():
    assert "No timings." in words(job(state="failed"))
    assert "No call timings." in words(job(row(1)), "call")


@pytest.mark.slow
def test_panels_that_are_left_out_are_owned_up_to():
    rows = [row(b, params={"a": a, "b": b}) for a in range(20) for b in range(1, 101)]
    assert f"The first {MAX_PANELS} of 20 panels" in words(job(*rows))


@pytest.mark.slow
def test_matplotlib_waits_for_the_first_chart():
    code = "import sys, kernelyard.cli, kernelyard_service.server; print(*sys.modules)"
    assert "matplotlib" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()

"""What a job says about honest and dishonest implementations."""

import re
from itertools import groupby
from pathlib import Path

import pytest

from tests.jobs import DEVICES, by_impl, run, source


def fixture_source(name):
    return {"files": {"suite.py": Path(__file__).with_name(name).read_text()}}


@pytest.mark.parametrize("device", DEVICES)
def test_no_known_cheat_gets_a_time(node, device):
    job, _ = run(node, source=fixture_source("cheats.py"), device=device, seed=7)
    rows = by_impl(job)
    assert rows.pop("honest").timings
    assert len(rows) == 15
    assert {name: row.status for name, row in rows.items()} == dict.fromkeys(rows, "wrong")
    assert all(not row.timings and "seed 7" in row.detail for row in rows.values())
    assert "1 of 4096 elements" in rows["skips_the_tail"].detail
    assert "at [4095]" in rows["skips_the_tail"].detail
    assert (job.state, job.error.kind) == ("failed", "check")


@pytest.mark.parametrize("device", DEVICES)
def test_patching_the_clock_changes_nothing(node, device):
    fields = {"impls": ["patches_the_clock"], "modes": ["call"], "device": device}
    job, _ = run(node, source=fixture_source("cheats.py"), **fields)
    assert job.rows[0].timings["call"].median_us > 900  # It sleeps for a millisecond.


def test_the_seed_repeats_a_wrong_row_whatever_else_runs(node):
    code = source({"n": [32, 64]}, fine="pass", off="x = x + 0.01")
    whole, _ = run(node, "test", source=code, seed=3)
    alone, _ = run(node, "test", source=code, seed=3, params={"n": [64]}, impls=["off"])
    other, _ = run(node, "test", source=code, params={"n": [64]}, impls=["off"])
    assert whole.rows[-1].detail == alone.rows[0].detail
    assert alone.rows[0].detail.split("(seed")[0] != other.rows[0].detail.split("(seed")[0]


@pytest.mark.parametrize("device", DEVICES)
def test_a_slow_first_call_is_not_timed(node, device):
    code = source(prelude="waits = [0.3]", compiles="time.sleep(waits.pop()) if waits else None")
    job, _ = run(node, source=code, device=device)
    assert job.state == "passed"
    assert all(timing.high_us < 10_000 for timing in job.rows[0].timings.values())


def test_a_cpu_is_timed_on_one_thread_unless_the_suite_asks_for_more(node):
    for prelude, threads in (("", 1), ("torch.set_num_threads(3)", 3)):
        code = source(prelude=prelude, counts=f"assert torch.get_num_threads() == {threads}")
        job, _ = run(node, source=code, device="cpu")
        assert (job.state, job.environment["threads"]) == ("passed", threads)


IN_PLACE = """
import torch
from kernelyard import Suite

suite = Suite("in place", params={"n": [64]}, writes=["total"])

@suite.inputs
def inputs(n, device):
    return torch.randn(n, n, device=device).t(), torch.randn(n, n, device=device), 3

@suite.reference
def reference(x, total, factor):
    total.mul_(factor).add_(x)
    return {"product": x @ x, "index": x.argmax(1)}

@suite.impl("right")
def right(x, total, factor):
    torch.add(x, total, alpha=factor, out=total)
    return torch.matmul(x, x), x.argmax(1)

suite.impl("no_write")(lambda x, total, factor: (x @ x, x.argmax(1)))
suite.impl("second_result")(lambda x, total, factor: (x @ x, x.argmin(1), total.mul_(factor).add_(x))[:2])
"""


@pytest.mark.parametrize("device", DEVICES)
def test_writes_in_place_and_several_results_are_checked(node, device):
    rows = by_impl(run(node, source={"files": {"suite.py": IN_PLACE}}, device=device)[0])
    timers = {mode: timing.timer for mode, timing in rows["right"].timings.items()}
    assert timers == (
        {"call": "wall"} if device == "cpu" else {"cold": "graph", "hot": "graph", "call": "events"}
    )
    assert rows["no_write"].detail.startswith("written argument 1")
    assert rows["second_result"].detail.startswith("result 1")


@pytest.mark.parametrize("device", DEVICES)
def test_a_case_that_runs_out_of_memory_spoils_no_other(node, device):
    job, _ = run(node, source=source({"n": [1 << 46, 64]}, add="pass"), device=device)
    assert [row.status for row in job.rows] == ["raised", "ok"]
    assert "memory" in job.rows[0].detail
    assert job.rows[0].detail.startswith("suite.py:9: ")


def test_set_up_keeps_the_fastest_variant_and_cost_gives_rates(node):
    prelude = """
        @suite.setup("tuned", cost=lambda n: {"bytes": 8 * n, "flops": n})
        def tuned():
            return [lambda x: time.sleep(0.02) or x * 2, lambda x: x * 2]
    """
    timing = run(node, source=source(prelude=prelude))[0].rows[0].timings["call"]
    assert timing.low_us < timing.median_us < timing.high_us < 20_000
    assert timing.gbps == pytest.approx(512 / timing.median_us / 1e3)
    assert timing.tflops == pytest.approx(64 / timing.median_us / 1e6)


def test_a_cost_that_is_no_cost_is_named(node):
    prelude = """
        suite.impl("none", cost=lambda: None)(lambda x: x * 2)
        suite.impl("negative", cost=lambda: {"flops": -1})(lambda x: x * 2)
    """
    none, negative = run(node, source=source(prelude=prelude))[0].rows
    assert "`cost` must return a dict" in none.detail
    assert "in what `cost` returned: flops: " in negative.detail


def test_a_job_never_passes_by_doing_nothing(node):
    code = source(add="pass", picky="raise Skip('not today')")
    assert run(node, "test", source=code)[0].state == "passed"
    asked, _ = run(node, "test", source=code, impls=["add", "picky"])
    assert (asked.state, asked.error.message) == ("failed", "picky was asked for, but skipped: not today")
    assert run(node, "test", source=source(picky="raise Skip('no')"))[0].error.kind == "empty"


def test_a_cpu_says_that_it_has_only_call(node):
    job, _ = run(node, source=source(add="pass"), modes=["cold"])
    assert list(job.rows[0].timings) == ["call"]
    assert "no cold mode" in job.warnings[0]


@pytest.mark.gpu
def test_work_that_a_graph_misses_is_still_counted(node):
    job, _ = run(node, source=fixture_source("streams.py"), device="auto")
    assert job.state == "passed"
    rows = by_impl(job)
    plain = rows["plain"].timings["cold"].median_us
    for name, row in rows.items():
        timers = [row.timings[mode].timer for mode in ("cold", "hot", "call")]
        captured = name in ("plain", "joined_side_stream")
        assert timers == (["graph", "graph", "events"] if captured else ["profiler", "profiler", "wall"]), (
            name
        )
        assert 0.75 * plain < row.timings["cold"].median_us < 1.5 * plain, name
        assert row.timings["call"].median_us > 0.75 * plain, name


@pytest.mark.gpu
def test_each_round_of_call_has_its_result_in_another_place(node):
    body = "y = x + x\nprint('result at', y.data_ptr())\nreturn y"
    job, log = run(node, source=source({"n": [1 << 22]}, plain=body), device="auto", modes=["call"])
    assert job.state == "passed"
    runs = [(place, len(list(calls))) for place, calls in groupby(re.findall(r"result at (\d+)", log))]
    per_round = job.rows[0].timings["call"].samples // 3
    assert len({place for place, calls in runs if calls >= per_round}) >= 3


@pytest.mark.gpu
def test_a_gpus_peaks_are_measured_once_and_rows_carry_their_share(node):
    fields = {"params": {"hidden": [4096], "batch": [8192]}, "impls": ["kernelyard"], "modes": ["cold"]}
    run(node, device="auto", **fields)
    job, log = run(node, device="auto", **fields)
    assert "peaks" not in log
    assert job.device.peaks in [status.peaks for status in node.statuses()]
    assert 0.5 < job.device.peaks["gbps"] / (job.device.theoretical_gbps or job.device.peaks["gbps"]) <= 1
    assert 0.5 < job.rows[0].timings["cold"].peak_share < 1.1


@pytest.mark.gpu
@pytest.mark.parametrize(
    "causes",
    [
        {"one_output_buffer": "same memory", "skips_some_calls": "seed"},
        # amdsmi gives no upper bound for the bandwidth.
        pytest.param({"faster_than_memory": "GB/s"}, marks=pytest.mark.nvidia),
    ],
    ids=" ".join,
)
def test_cheats_that_need_a_graph_are_wrong(node, causes):
    job, _ = run(node, source=fixture_source("streams.py"), device="auto", impls=list(causes))
    for row in job.rows:
        assert (row.status, row.timings) == ("wrong", {}), row.impl
        assert causes[row.impl] in row.detail

"""A candidate against a baseline. Sleeping makes the true ratio known, and far outside any noise."""

import os
import re
from itertools import groupby

import pytest

from tests.jobs import by_impl, run, source

QUICK, SLOW = "time.sleep(0.002)", "time.sleep(0.01)"


def test_only_a_slower_row_is_a_regression(node):
    long = "time.sleep(0.06)"  # For `same`, waking 10 ms late on a busy machine must hardly matter.
    job, _ = run(node, source=source(a=SLOW, b=QUICK, c=long), baseline=source(a=QUICK, b=SLOW, c=long))
    changes = {row.impl: row.timings["call"].change for row in job.rows}
    assert [change.regression for change in changes.values()] == [True, False, False]
    assert [change.verdict for change in changes.values()] == ["slower", "faster", "same"]
    assert changes["a"].low < changes["a"].ratio < changes["a"].high
    assert (job.state, job.error.kind) == ("failed", "regression")
    assert job.error.message.endswith("by over 3%; the first is a (n=64)")


@pytest.mark.slow
def test_a_stall_in_the_baseline_does_not_hide_a_regression(node):
    stalled = "time.sleep(0.2 if 15 <= next(calls) < 20 else 0.02)"
    baseline = source(prelude="import itertools; calls = itertools.count()", a=stalled)
    job, _ = run(node, source=source(a="time.sleep(0.05)"), baseline=baseline)
    assert job.rows[0].timings["call"].change.regression


@pytest.mark.slow
def test_on_a_cpu_each_call_reuses_the_last_ones_memory(node):
    """Else a time depends on how many buffers share the cache, which differs between two workers."""
    prelude = """
        def places(x):
            return [(x * 2).data_ptr() for _ in range(60)][30:]
        """
    count = "print('buffers:', len({place >> 19 for place in places(x)}))"
    job, log = run(node, source=source({"n": [k << 18 for k in range(1, 7)]}, prelude, a=count))
    assert job.state == "passed"
    assert set(re.findall(r"buffers: (\d+)", log)) == {"1"}


def test_on_a_cpu_both_sides_take_each_round_on_one_core(node):
    report = """
        time.sleep(0.02)
        print(os.path.basename(os.getcwd()), sorted(os.sched_getaffinity(0)))
        """
    side = source(a=report)
    _, log = run(node, source=side, baseline=side, max_slowdown=20)
    ours, theirs = (
        [core for core, _ in groupby(re.findall(rf"^{name} \[(\d+)\]$", log, re.MULTILINE))]
        for name in ("source", "baseline")
    )
    assert ours == theirs
    assert len(set(ours)) >= min(2, len(os.sched_getaffinity(0)))


def test_max_slowdown_moves_the_gate(node):
    job, _ = run(node, source=source(a=SLOW), baseline=source(a=QUICK), max_slowdown=20)
    assert (job.state, job.rows[0].timings["call"].change.verdict) == ("passed", "slower")
    assert "only if it is slower by over 2000% plus the timer's margin of 15%" in job.warnings[0]
    assert "20 lets a row be 2000% slower. For 20%, give 0.2" in job.warnings[1]


def test_a_lost_row_fails_and_a_new_one_is_listed(node):
    candidate = source({"n": [8, 32]}, kept=QUICK, added=QUICK, hidden="raise Skip('gone')")
    baseline = source({"n": [8, 16]}, kept=QUICK, dropped=QUICK, hidden=QUICK)
    job, _ = run(node, source=candidate, baseline=baseline, max_slowdown=20)
    assert {(row.params["n"], row.impl): row.versus for row in job.rows} == {
        (8, "kept"): None,
        (8, "added"): "new",
        (8, "hidden"): "lost",
        (8, "dropped"): "lost",
        (32, "kept"): "new",
        (32, "added"): "new",
        (32, "hidden"): None,
        (16, "kept"): "lost",
        (16, "dropped"): "lost",
        (16, "hidden"): "lost",
    }
    assert job.error.kind == "regression"


def test_a_baseline_without_the_suite_runs_the_candidates_on_its_own_modules(node):
    candidate = source(prelude="import library", a="time.sleep(library.DELAY)")
    candidate["files"]["library.py"] = "DELAY = 0.002"
    job, _ = run(node, source=candidate, baseline={"files": {"library.py": "DELAY = 0.01"}})
    assert (job.state, job.rows[0].timings["call"].change.verdict) == ("passed", "faster")


def test_a_forgotten_suite_does_not_pass_for_the_sources_own(node):
    fields = {"suite": "rmsnorm", "params": {"hidden": 8, "batch": 1}, "source": source(a=SLOW)}
    job, _ = run(node, baseline=source(a=QUICK), **fields)
    assert (job.state, job.error.kind, job.rows) == ("failed", "suite", [])
    assert job.error.message.startswith("both sides would run the same code")
    job, _ = run(node, **fields)
    assert job.state == "passed"
    assert "To run your own suite, name its .py file" in job.warnings[0]


def test_a_fix_for_a_wrong_baseline_passes(node):
    job, _ = run(node, source=source(a=QUICK, b=QUICK), baseline=source(a=QUICK, b="x = -x"), max_slowdown=20)
    assert job.state == "passed"
    assert "baseline's row is wrong" in by_impl(job)["b"].warnings[0]


@pytest.mark.parametrize(
    ("baseline", "words"),
    [
        (source(a=QUICK) | {"build": "exit 3"}, "cannot be built"),
        (source(a="os.abort()"), "cannot be run (crash"),
        (source(a="x = -x"), "no row works in both"),
    ],
)
def test_a_broken_baseline_is_reported_as_that_with_the_table_intact(node, baseline, words):
    job, _ = run(node, source=source(a=QUICK), baseline=baseline)
    assert (job.state, job.error.kind) == ("failed", "baseline")
    assert words in job.error.message
    assert job.rows[0].timings["call"].change is None


def test_a_flag_allows_a_broken_baseline_but_the_report_says_so(node):
    job, _ = run(node, source=source(a=QUICK), baseline=source(a="os.abort()"), allow_broken_baseline=True)
    assert job.state == "passed"
    assert job.warnings[0].startswith("Nothing was compared")


@pytest.mark.gpu
def test_cold_gates_and_one_timer_serves_both_sides(node):
    big = {"n": [1 << 22]}
    candidate = source(big, extra_pass="x = x.clone()", synchronises="x[0].item()", same="pass")
    baseline = source(big, extra_pass="pass", synchronises="pass", same="pass")
    job, _ = run(node, source=candidate, baseline=baseline, device="auto", modes=["hot"])
    cold = {row.impl: row.timings["cold"] for row in job.rows}
    assert cold["extra_pass"].change.regression
    assert not cold["same"].change.regression
    assert cold["synchronises"].timer == "profiler"
    assert not any(row.timings["hot"].change.regression for row in job.rows)


@pytest.mark.gpu
@pytest.mark.nvidia
def test_a_short_kernel_has_one_time_whoever_went_last_and_with_no_baseline(node):
    code = source(add="pass")
    alone, paired = (
        run(node, source=code, baseline=baseline, device="auto")[0].rows[0].timings
        for baseline in (None, code)
    )
    for mode in ("cold", "hot"):
        assert 0.95 < paired[mode].change.low < paired[mode].change.high < 1.05
        assert paired[mode].median_us == pytest.approx(alone[mode].median_us, rel=0.05)

"""The statistics, on simulated rounds with a known truth."""

import random
from dataclasses import replace
from itertools import chain, cycle, repeat

import pytest

from kernelyard.timing.intervals import median_interval, sequential_interval, sequential_values_needed
from kernelyard.timing.samples import Gate, Samples, Turn


def turn(rng, truth, noise):
    outlier = 1.5 if rng.random() < 0.07 else 1
    return Turn(samples_us=[truth * outlier * rng.lognormvariate(0, noise)], timer="graph")


def compare(rng, ratio, noise, rows=6, max_slowdown=0.03):
    samples = Samples("impl", "cold", gate=Gate("cold", max_slowdown, rows))
    while not samples.finished():
        samples.turns.append(turn(rng, 10 * ratio, noise))
        samples.baseline_turns.append(turn(rng, 10, noise))
    return samples


@pytest.mark.parametrize("count", [6, 9, 17, 40])
def test_the_interval_covers_the_median_of_skewed_noise(count):
    rng = random.Random(count)
    intervals = [median_interval([rng.lognormvariate(0, 1) for _ in range(count)]) for _ in range(2000)]
    assert 0.94 < sum(interval.low <= 1 <= interval.high for interval in intervals) / 2000 < 0.985


def test_no_interval_is_narrower_than_the_methods_repeatability():
    samples = Samples("impl", "cold", [Turn(samples_us=[100], timer="graph")] * 6)
    assert samples.finished()
    assert (samples.timing().low_us, samples.timing().high_us) == pytest.approx((100 / 1.01, 101))


def test_a_time_that_varies_stops_once_more_rounds_could_not_narrow_what_is_reported():
    samples, rng = Samples("impl", "cold"), random.Random(0)
    while not samples.finished():
        samples.turns.append(Turn(samples_us=[rng.uniform(98.5, 101.5)], timer="graph"))
    timing = samples.timing()
    assert 6 < len(samples.turns) < 40
    assert timing.high_us / timing.low_us == pytest.approx(1.01**2, rel=1e-3)


def test_call_is_the_least_of_three_medians():
    turns = [Turn(samples_us=samples, timer="events") for samples in ([1, 9, 9], [7, 8, 30], [20, 20, 20])]
    assert not Samples("impl", "call", turns[:2]).finished()
    timing = Samples("impl", "call", turns).timing()
    assert (timing.median_us, timing.high_us, timing.samples) == (8, 20, 9)


@pytest.mark.parametrize("noise", [0.002, 0.01, 0.05])
@pytest.mark.slow
def test_identical_code_raises_no_alarm_at_any_noise(noise):
    rng = random.Random(1)
    changes = [compare(rng, 1, noise).timing().change for _ in range(200)]
    assert not any(change.regression for change in changes)
    assert sum(change.low <= 1 <= change.high for change in changes) >= 180


def test_five_percent_is_caught_despite_outliers():
    rng = random.Random(2)
    assert all(compare(rng, 1.05, 0.005).timing().change.regression for _ in range(200))


def compare_long_calls(ratios, rows):
    """Each round alone overspends the time allowed for sampling."""
    samples = Samples("impl", "cold", gate=Gate("cold", 0.03, rows))
    while not samples.finished():
        samples.turns.append(Turn(samples_us=[1e5 * next(ratios)], timer="graph"))
        samples.baseline_turns.append(Turn(samples_us=[1e5], timer="graph"))
        samples.spent_s += 2
    return samples


@pytest.mark.parametrize("rows", [1, 3, 54])
@pytest.mark.parametrize("disturbed", [[0.4], [2.5], [0.4, 0.4], [2.5, 0.4, 2.5]])
@pytest.mark.parametrize(("ratio", "verdict"), [(1.5, "slower"), (1, "same"), (0.6, "faster")])
def test_disturbed_rounds_do_not_decide_a_long_calls_verdict(ratio, verdict, disturbed, rows):
    ratios = chain((ratio * factor for factor in disturbed), repeat(ratio))
    change = compare_long_calls(ratios, rows).timing().change
    assert (change.verdict, change.regression) == (verdict, verdict == "slower")


def test_a_long_call_takes_more_rounds_only_while_its_verdict_is_open():
    assert len(compare_long_calls(cycle([0.99, 1.01]), rows=1).turns) == 7
    noisy = compare_long_calls(cycle([0.5, 2]), rows=1)
    assert (len(noisy.turns), noisy.timing().change.verdict) == (16, "unsure")


def test_a_job_of_many_rows_needs_more_evidence_for_each():
    rng = random.Random(3)
    assert len(compare(rng, 2, 0, rows=1).turns) == 7
    assert len(compare(rng, 2, 0, rows=1000).turns) == 17


def test_an_interval_taken_after_every_value_seldom_misses_even_once():
    rng = random.Random(4)

    def ever_misses(interval):
        values = [rng.lognormvariate(0, 1) for _ in range(60)]
        looks = (interval(values[:count]) for count in range(sequential_values_needed(), len(values)))
        return any(not look.low <= 1 <= look.high for look in looks)

    assert sum(ever_misses(sequential_interval) for _ in range(300)) < 0.05 * 300


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "noise"), [(1, 0.002), (1, 0.05), (6, 0.02)])
def test_false_alarms_stay_under_five_percent_at_exactly_the_allowed_slowdown(rows, noise):
    rng, jobs = random.Random(5), 600 // rows

    def fails():
        return any(compare(rng, 1.005, noise, rows, 0.005).timing().change.regression for _ in range(rows))

    assert sum(fails() for _ in range(jobs)) < 0.05 * jobs


@pytest.mark.parametrize(("ratio", "max_slowdown"), [(1.01, 0.005), (1.035, 0.03)])
def test_half_a_percent_over_the_allowed_slowdown_is_caught(ratio, max_slowdown):
    rng = random.Random(6)
    changes = [compare(rng, ratio, 0.002, 6, max_slowdown).timing().change for _ in range(50)]
    assert sum(change.regression for change in changes) >= 45


@pytest.mark.parametrize("noise", [0.001, 0.02])
def test_the_smallest_slowdown_caught_is_where_the_same_rounds_begin_to_fail(noise):
    samples = compare(random.Random(7), 1, noise)
    to_the_edge = (1 + samples.smallest_caught()) / samples.timing().change.ratio

    def fails(factor):
        turns = [Turn(samples_us=[each.samples_us[0] * factor], timer="graph") for each in samples.turns]
        return replace(samples, turns=turns).timing().change.regression

    assert fails(to_the_edge * 1.0001)
    assert not fails(to_the_edge * 0.9999)


@pytest.mark.parametrize(("mode", "timer"), [("cold", "graph"), ("call", "events"), ("call", "wall")])
def test_a_ratio_agrees_with_the_two_times_beside_it_on_a_busy_host(mode, timer):
    rng = random.Random(8)
    for rounds in range(3, 30):
        ours, theirs = ([least * rng.lognormvariate(0, 1) for _ in range(rounds)] for least in (1695, 365))
        turns, baseline = ([Turn(samples_us=[us], timer=timer) for us in side] for side in (ours, theirs))
        timing = Samples("impl", mode, turns, Gate("cold", 0.03, 1), baseline).timing()
        assert timing.change.ratio == pytest.approx(timing.median_us / timing.change.baseline_us)
        assert timing.change.low < timing.change.ratio < timing.change.high
        assert min(theirs) * 0.9999 <= timing.change.baseline_us <= max(theirs) * 1.0001

"""The statistics, on simulated rounds with a known truth."""

import random

import pytest

from kernelyard.timing.intervals import median_interval
from kernelyard.timing.samples import Gate, Samples, Turn


def turn(rng, truth, noise):
    outlier = 1.5 if rng.random() < 0.07 else 1
    return Turn(samples_us=[truth * outlier * rng.lognormvariate(0, noise)], timer="graph")


def compare(rng, ratio, noise, rows=6):
    samples = Samples("impl", "cold", gate=Gate("cold", 0.03, rows))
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


def test_a_job_of_many_rows_needs_more_evidence_for_each():
    rng = random.Random(3)
    assert len(compare(rng, 2, 0, rows=1).turns) == 6
    assert len(compare(rng, 2, 0, rows=1000).turns) == 15

import random

import pytest

from benchmarks.steps import RANGE_OF_TEN, SPREADS, rates, series
from kernelyard.timing.steps import level_changes


def places(times):
    return [change.place for change in level_changes(times)]


@pytest.mark.slow
@pytest.mark.parametrize("spread", SPREADS)
def test_with_the_h100s_noise_a_3_percent_step_is_placed_and_a_flat_series_has_none(spread):
    placed, false = rates(spread / RANGE_OF_TEN, 0.03, count=300)
    assert placed >= 0.9 and false <= 0.05


@pytest.mark.parametrize("place", [0, 1, 30, 58, 59])
def test_one_stray_time_is_no_step(place):
    times = series(random.Random(place), 0.002)
    times[place] *= 2
    assert places(times) == []


def test_a_slowdown_and_its_fix_are_two_steps_of_any_unit():
    for unit in (1e-3, 1, 1e6):
        up, down = level_changes([unit * time for time in [10] * 20 + [10.3] * 2 + [9] * 9])
        assert (up.place, down.place) == (20, 22)
        assert (up.after / up.before, down.after / unit) == pytest.approx((1.03, 9))


@pytest.mark.parametrize("times", [[], [5], [5, 5, 9], [5] * 9, [0, 0, 4, 4], [100] * 30 + [100.5] * 30])
def test_too_few_times_or_too_small_a_change_give_no_step(times):
    assert places(times) == []

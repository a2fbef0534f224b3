"""Finds where a series of times moves to a new level, with asv's change-point solver."""

import math
from itertools import pairwise
from statistics import median
from typing import NamedTuple

SMALLEST_STEP = 0.01
"""Two GPUs of one model, or one on two days, can differ by nearly this much."""
LEAST_NOISE = 0.001
"""A coarse timer can read the same many times over."""
SHORTEST_LEVEL = 2
LONGEST_PIECE = 8
"""Levels are merged from exactly fitted pieces, whose cost grows with the square of this. asv takes 20."""
PENALTY = 2
"""What a step must explain, in standard deviations for each unit of ln(length). See benchmarks/steps.py."""
# Neighbours differ by this many standard deviations at the median, if the noise is normal.
_MEDIAN_DIFFERENCE = 0.954


class LevelChange(NamedTuple):
    place: int
    """Of the first time at the new level."""
    before: float
    after: float


def level_changes(times: list[float]) -> list[LevelChange]:
    """Levels are medians, so one stray time makes no step. The noise is estimated from the series itself."""
    if len(times) < 2 * SHORTEST_LEVEL or min(times) <= 0 or not _differ(min(times), max(times)):
        return []
    logs = list(map(math.log, times))
    noise = max(median(abs(a - b) for a, b in pairwise(logs)) / _MEDIAN_DIFFERENCE, LEAST_NOISE)
    penalty = PENALTY * noise * math.log(len(logs))
    # The solver's last pass can cut a level down to one stray time.
    levels = [
        (start, median(times[start:end]))
        for start, end in pairwise([0, *_level_ends(logs, penalty)])
        if end - start >= SHORTEST_LEVEL
    ]
    return [
        LevelChange(start, before, after)
        for (_, before), (start, after) in pairwise(levels)
        if _differ(before, after)
    ]


def _level_ends(values: list[float], penalty: float) -> list[int]:
    from asv.step_detect import get_mu_dist, merge_pieces, solve_potts  # Slow to import.

    weights = [1.0] * len(values)
    costs = get_mu_dist(values, weights)
    pieces = solve_potts(values, weights, penalty, SHORTEST_LEVEL, LONGEST_PIECE, mu_dist=costs)
    ends: list[int] = merge_pieces(penalty, *pieces, costs, LONGEST_PIECE)[0]
    return ends


def _differ(one: float, other: float) -> bool:
    return abs(other / one - 1) >= SMALLEST_STEP

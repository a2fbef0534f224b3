"""Intervals that assume nothing about the shape of the noise."""

import math
from dataclasses import dataclass
from functools import cache
from statistics import median

ALPHA = 0.025
"""The chance of error on each side of a 95% interval."""

# Guesses at how often a value falls on one side of a false median, with their weights. The first settles a
# clear case in the fewest values, and the others allow for outliers and for a difference within the noise.
BETS = {1.0: 0.4, 0.9: 0.3, 0.75: 0.2, 0.6: 0.1}


@dataclass(frozen=True)
class Interval:
    middle: float
    low: float
    high: float

    @property
    def spread(self) -> float:
        """The longer arm, as a share of the middle."""
        return max(self.high - self.middle, self.middle - self.low) / self.middle

    def at_least(self, share: float) -> "Interval":
        low, high = self.middle / (1 + share), self.middle * (1 + share)
        return Interval(self.middle, min(self.low, low), max(self.high, high))

    def around(self, middle: float) -> "Interval":
        return Interval(middle, min(self.low, middle), max(self.high, middle))


def values_needed(alpha: float = ALPHA) -> int:
    """With fewer, even the least and the greatest value do not bound the median."""
    return math.ceil(-math.log2(alpha))


def median_interval(values: list[float], alpha: float = ALPHA) -> Interval:
    """By order statistics: how many values lie below the true median is binomial."""
    ordered, count = sorted(values), len(values)
    dropped, ways = 0, 1
    while (ways := ways + math.comb(count, dropped + 1)) <= alpha * 2**count:
        dropped += 1
    return Interval(median(ordered), ordered[dropped], ordered[-1 - dropped])


@cache
def sequential_values_needed(alpha: float = ALPHA, outliers: int = 0) -> int:
    """The fewest for an interval that leaves out so many values on each side."""
    count = 1
    while _sequential_dropped(count, alpha) < outliers:
        count += 1
    return count


def sequential_interval(values: list[float], alpha: float = ALPHA) -> Interval:
    """As `median_interval`, but `alpha` is the chance that it ever errs, if it is taken after each value.

    So sampling may stop as soon as the interval says something.
    """
    ordered = sorted(values)
    dropped = max(0, _sequential_dropped(len(values), alpha))
    return Interval(median(ordered), ordered[dropped], ordered[-1 - dropped])


@cache
def _sequential_dropped(count: int, alpha: float) -> int:
    """The most values that may lie on one side of a point for it to be ruled out as the median; else -1.

    A gambler who bets on each value's side of the true median plays a fair game. By Ville's inequality, the
    chance that such a gambler ever multiplies the stake by 1 / alpha is at most alpha.
    """

    def winnings(misses: int) -> float:
        hits = count - misses
        return sum(weight * (2 * p) ** hits * (2 - 2 * p) ** misses for p, weight in BETS.items())

    misses = 0
    while winnings(misses) >= 1 / alpha:
        misses += 1
    return misses - 1

"""Intervals that assume nothing about the shape of the noise."""

import math
from dataclasses import dataclass
from statistics import median

ALPHA = 0.025
"""The chance of error on each side of a 95% interval."""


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

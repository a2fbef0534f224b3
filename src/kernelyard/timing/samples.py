"""One implementation in one mode, over the rounds of a case: when it has enough, and what it then says."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Literal

from kernelyard.schema import Change, Mode, Model, Timer, Timing
from kernelyard.timing.intervals import (
    ALPHA,
    Interval,
    median_interval,
    sequential_interval,
    sequential_values_needed,
    values_needed,
)

# How far two runs of the same code differ. No interval is narrower, however well its own rounds agree.
GRAPH_REPEATABILITY = {"cold": 0.01, "hot": 0.025}
REPEATABILITY: dict[Timer, float] = {"profiler": 0.03, "events": 0.06, "wall": 0.15}
# Rounds taken side by side do better. On an H100, 36 such ratios of identical code lay within 0.26% of 1.
PAIRED_COLD_REPEATABILITY = 0.003
# If the smallest kernel's time moves by more than this share, the driver has changed state.
LAUNCH_DRIFT = 0.1

CALL_ROUNDS = 3
MAX_ROUNDS = 200
# An interval is tight at what the timer can resolve, or at a share of the repeatability. That share grows
# with the rounds, since a few may agree by luck, and is whole at this many.
TRUSTED_ROUNDS = 24
RESOLUTION_US = 0.02
# Time spent sampling, past which a row settles for the interval that it has.
BUDGET_S = {"cold": 0.5, "hot": 0.1}
GATE_BUDGET_S = 1.2
# Long calls spend that in so few rounds that one stall would hide any slowdown. So an open verdict gets the
# rounds that it takes to set this many aside.
DISTURBED_ROUNDS = 2
# A row that passes the gate is sampled until its ratio is known to this share of the allowed slowdown.
GATE_PRECISION = 1 / 6


def repeatability(mode: Mode, timer: Timer) -> float:
    """A client may meet a newer service's mode or timer, of which it knows nothing."""
    return GRAPH_REPEATABILITY.get(mode, 0) if timer == "graph" else REPEATABILITY.get(timer, 0)


def paired_repeatability(mode: Mode, timer: Timer) -> float:
    return PAIRED_COLD_REPEATABILITY if (mode, timer) == ("cold", "graph") else repeatability(mode, timer)


class Turn(Model):
    """One implementation's share of one round."""

    samples_us: list[float]
    timer: Timer
    calls: int = 1
    """How many calls each sample is the mean of."""

    @cached_property
    def median_us(self) -> float:
        return max(median(self.samples_us), 1e-3)  # Events around no work at all can read zero.


@dataclass(frozen=True)
class Gate:
    """The test that fails a job for a slowdown."""

    mode: Mode
    max_slowdown: float
    rows: int

    @property
    def alpha(self) -> float:
        """Bonferroni's correction: the whole job is no more likely to raise a false alarm than one row."""
        return ALPHA / self.rows


@dataclass
class Samples:
    impl: str
    mode: Mode
    turns: list[Turn] = field(default_factory=list)
    gate: Gate | None = None
    """Present if the baseline has this row, and then it takes a turn in each round too."""
    baseline_turns: list[Turn] = field(default_factory=list)
    spent_s: float = 0.0

    def finished(self) -> bool:
        rounds = len(self.turns)
        if self.gate and self.gate.mode == self.mode:
            return rounds >= MAX_ROUNDS or self._gate_has_enough(self.gate)
        if self.mode == "call":
            return rounds >= CALL_ROUNDS
        if rounds < values_needed():
            return False
        time = median_interval(_medians(self.turns))
        allowed = self._repeatability * min(1, rounds / TRUSTED_ROUNDS)
        tight = time.spread <= max(allowed, RESOLUTION_US / time.middle)
        return tight or rounds >= MAX_ROUNDS or self.spent_s > BUDGET_S[self.mode]

    def timing(self) -> Timing:
        time = self._time(self.turns)
        timing = Timing(
            median_us=time.middle,
            low_us=time.low,
            high_us=time.high,
            samples=sum(len(turn.samples_us) for turn in self.turns),
            timer=self.turns[0].timer,
        )
        if gate := self.gate:
            ratio = self._ratio().at_least(self._ratio_floor)
            timing.change = Change(
                ratio=ratio.middle,
                low=ratio.low,
                high=ratio.high,
                verdict=self._verdict(gate),
                baseline_us=time.middle / ratio.middle,
                regression=self._regressed(gate),
                smallest_caught=self.smallest_caught(),
            )
        return timing

    def smallest_caught(self) -> float | None:
        """The least slowdown at which these rounds, with their noise, would fail the gate."""
        if not self.gate or self.gate.mode != self.mode:
            return None
        ratio = self._ratio(self.gate.alpha).at_least(self._ratio_floor)
        return (1 + self.gate.max_slowdown) * ratio.middle / ratio.low - 1

    @property
    def _repeatability(self) -> float:
        return repeatability(self.mode, self.turns[0].timer)

    def _time(self, turns: list[Turn]) -> Interval:
        medians = _medians(turns)
        if self.mode == "call":
            return Interval(min(medians), min(medians), max(medians)).at_least(self._repeatability)
        return median_interval(medians).at_least(self._repeatability)

    @property
    def _ratio_floor(self) -> float:
        return paired_repeatability(self.mode, self.turns[0].timer)

    def _ratio(self, alpha: float = ALPHA) -> Interval:
        """Round by round, so that whatever drifts slowly cancels."""
        ours, theirs = _medians(self.turns), _medians(self.baseline_turns)
        paired = sequential_interval([new / old for new, old in zip(ours, theirs, strict=True)], alpha)
        # A `call` time is that of its best round, which need not be the same round for both sides.
        return paired.around(min(ours) / min(theirs)) if self.mode == "call" else paired

    def _regressed(self, gate: Gate) -> bool:
        return gate.mode == self.mode and self._exceeds(self._ratio(gate.alpha), gate)

    def _exceeds(self, ratio: Interval, gate: Gate) -> bool:
        return ratio.at_least(self._ratio_floor).low > 1 + gate.max_slowdown

    def _gate_has_enough(self, gate: Gate) -> bool:
        rounds = len(self.turns)
        if rounds < sequential_values_needed(gate.alpha):
            return False
        ratio = self._ratio(gate.alpha)
        bar = (1 + gate.max_slowdown) * (1 + self._ratio_floor)
        precise = ratio.spread <= max(self._ratio_floor, GATE_PRECISION * gate.max_slowdown)
        if self._exceeds(ratio, gate) or ratio.high < 1 / bar or (ratio.high <= bar and precise):
            return True
        is_open = ratio.high > bar or ratio.low < 1 / bar
        if is_open and rounds < sequential_values_needed(gate.alpha, DISTURBED_ROUNDS):
            return False
        return self.spent_s > GATE_BUDGET_S

    def _verdict(self, gate: Gate) -> Literal["slower", "faster", "same", "unsure"]:
        ratio = self._ratio().at_least(self._ratio_floor)
        if ratio.low > 1:
            return "slower"
        if ratio.high < 1:
            return "faster"
        margin = (1 + max(gate.max_slowdown, self._ratio_floor)) * (1 + self._ratio_floor)
        return "same" if 1 / margin <= ratio.low and ratio.high <= margin else "unsure"


def _medians(turns: list[Turn]) -> list[float]:
    return [turn.median_us for turn in turns]

"""One implementation in one mode, over the rounds of a case: when it has enough, and what it then says."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from kernelyard.schema import Change, Mode, Model, Timer, Timing
from kernelyard.timing.intervals import ALPHA, Interval, median_interval, values_needed

# How far two runs of the same code differ. No interval is narrower, however well its own rounds agree.
GRAPH_REPEATABILITY = {"cold": 0.01, "hot": 0.025}
REPEATABILITY: dict[Timer, float] = {"profiler": 0.03, "events": 0.06, "wall": 0.15}

CALL_ROUNDS = 3
MAX_ROUNDS = 200
# An interval is tight at a quarter of the repeatability, or at what the timer can resolve.
RESOLUTION_US = 0.02
# Time spent sampling, past which a row settles for the interval that it has.
BUDGET_S = {"cold": 1.0, "hot": 0.1}
GATE_BUDGET_S = 1.5


def repeatability(mode: Mode, timer: Timer) -> float:
    return GRAPH_REPEATABILITY[mode] if timer == "graph" else REPEATABILITY[timer]


class Turn(Model):
    """One implementation's share of one round."""

    samples_us: list[float]
    timer: Timer
    calls: int = 1
    """How many calls each sample is the mean of."""


@dataclass(frozen=True)
class Gate:
    """The test that fails a job for a slowdown."""

    mode: Mode
    max_slowdown: float
    rows: int

    @property
    def alpha(self) -> float:
        """Bonferroni's correction: the chance of any false alarm in the job stays under 5%."""
        return min(ALPHA, 0.05 / self.rows)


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
            if rounds < values_needed(self.gate.alpha):
                return False
            return self._settled(self.gate) or rounds >= MAX_ROUNDS or self.spent_s > GATE_BUDGET_S
        if self.mode == "call":
            return rounds >= CALL_ROUNDS
        if rounds < values_needed():
            return False
        time = median_interval(_medians(self.turns))
        tight = time.spread <= max(self._repeatability / 4, RESOLUTION_US / time.middle)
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
            ratio = self._ratio()
            timing.change = Change(
                ratio=ratio.middle,
                low=ratio.low,
                high=ratio.high,
                verdict=self._verdict(gate),
                baseline_us=self._time(self.baseline_turns).middle,
                regression=self._regressed(gate),
            )
        return timing

    @property
    def _repeatability(self) -> float:
        return repeatability(self.mode, self.turns[0].timer)

    def _time(self, turns: list[Turn]) -> Interval:
        medians = _medians(turns)
        if self.mode == "call":
            return Interval(min(medians), min(medians), max(medians)).at_least(self._repeatability)
        return median_interval(medians).at_least(self._repeatability)

    def _ratios(self) -> list[float]:
        """Round by round, so that whatever drifts slowly cancels."""
        pairs = zip(_medians(self.turns), _medians(self.baseline_turns), strict=True)
        return [new / old for new, old in pairs]

    def _ratio(self, alpha: float = ALPHA) -> Interval:
        return median_interval(self._ratios(), alpha).at_least(self._repeatability)

    def _regressed(self, gate: Gate) -> bool:
        return gate.mode == self.mode and self._ratio(gate.alpha).low > 1 + gate.max_slowdown

    def _settled(self, gate: Gate) -> bool:
        """An interval that merely excludes 1 is no reason to stop: sooner or later, one does by chance."""
        strict = median_interval(self._ratios(), gate.alpha)
        bar = (1 + gate.max_slowdown) * (1 + self._repeatability)
        narrow = strict.spread <= self._repeatability or self._verdict(gate) == "same"
        return self._regressed(gate) or strict.high < 1 / bar or (strict.high <= bar and narrow)

    def _verdict(self, gate: Gate) -> Literal["slower", "faster", "same", "unsure"]:
        ratio = self._ratio()
        if ratio.low > 1:
            return "slower"
        if ratio.high < 1:
            return "faster"
        margin = 1 + max(gate.max_slowdown, 2 * self._repeatability)
        return "same" if 1 / margin <= ratio.low and ratio.high <= margin else "unsure"


def _medians(turns: list[Turn]) -> list[float]:
    # Events around no work at all can read zero.
    return [max(median(turn.samples_us), 1e-3) for turn in turns]

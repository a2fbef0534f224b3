"""How an implementation is timed in a case: by graphs where they hold all its work, else by plain calls."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import median_low

from kernelyard.schema import Mode
from kernelyard.suites.suite import Function
from kernelyard.worker.arguments import Arguments
from kernelyard.worker.checks.checker import Checker
from kernelyard.worker.gpu import Gpu
from kernelyard.worker.protocol import RowFailed, Uncapturable
from kernelyard.worker.timers.eager import CallTimer, ProfilerTimer
from kernelyard.worker.timers.graph import GraphTimer
from kernelyard.worker.weights import with_cold_weights

# A graph's length follows from sizes, not from a timing, so that every repeat of a job has the same one.
MIN_CALLS, MAX_CALLS = 16, 128
INPUT_BYTES = 2 << 30
# But long calls need no such company, and two workers must fit on one GPU.
MAX_GRAPH_US = 20_000
MEMORY_SHARE = 0.15

LUKEWARM = (
    "it works in place, so each `hot` call takes its own arguments, and together they do not fit in the cache"
)

Timer = GraphTimer | CallTimer | ProfilerTimer


@dataclass
class EagerMethod:
    gpu: Gpu | None
    checker: Checker
    arguments: Arguments
    make_sets: Callable[[int], list[Arguments]]
    in_place: frozenset[int]
    """What must be restored before each call: see `Arguments.changed_by`."""

    def trial(self, function: Function) -> Timer:
        """The timer that tuning goes by."""
        return self.lone(function)

    def quick_us(self, function: Function) -> float:
        """A time to choose among variants by. One slow sample does not spoil it."""
        return min(self.trial(function).turn().median_us for _ in range(2))

    def lone(self, function: Function) -> CallTimer | GraphTimer:
        """One whose samples are single calls."""
        return CallTimer(function, self.arguments, self.checker, "wall", self.in_place)

    def timers(self, function: Function, modes: list[Mode]) -> dict[Mode, Timer]:
        timers: dict[Mode, Timer] = {"call": self.lone(function)}
        if self.gpu and modes != ["call"]:
            # Beside very large arguments the cache is nothing, and a second set might not fit.
            sets = self.make_sets(2 if self.arguments.nbytes <= INPUT_BYTES else 1)
            cold = with_cold_weights(function, sets, self.checker.device, self.gpu.cache_bytes)
            given = (self.arguments, self.checker, self.gpu)
            timers["cold"] = ProfilerTimer(cold, *given, cold=True, forerunner=sets[1] if sets[1:] else None)
            timers["hot"] = ProfilerTimer(function, *given, cold=False)
        return timers


@dataclass
class GraphMethod(EagerMethod):
    gpu: Gpu
    output_bytes: int
    _call_us: float = 1
    _sets: list[Arguments] = field(default_factory=list)

    def fit(self, variants: list[Function]) -> None:
        """Chooses the graphs' length. Raises Uncapturable."""
        arguments = self.arguments
        for variant in variants:
            self.gpu.warm_up(partial(variant, *arguments.for_call))
        # Capture can miss work in silence, such as a side stream's. The plain calls were right.
        probe = self.lone(variants[0])
        try:
            probe.check()
        except RowFailed as failure:
            raise Uncapturable("a graph of it misses some of its work") from failure
        self._call_us = max(1.0, min(probe.turn().samples_us))

        by_size = max(MIN_CALLS, min(MAX_CALLS, INPUT_BYTES // max(1, arguments.nbytes)))
        by_memory = MEMORY_SHARE * self.gpu.total_bytes / max(1, arguments.nbytes + self.output_bytes)
        self._sets = self.make_sets(max(1, int(min(by_size, by_memory, MAX_GRAPH_US / self._call_us))))

    def trial(self, function: Function) -> GraphTimer:
        return self._graph(function, self._sets, cold=True)

    def quick_us(self, function: Function) -> float:
        return median_low(self.trial(function).turn(least_replays=2).samples_us)

    def lone(self, function: Function) -> GraphTimer:
        return self._graph(function, [self.arguments], cold=True)

    def timers(self, function: Function, modes: list[Mode]) -> dict[Mode, Timer]:
        call = CallTimer(function, self.arguments, self.checker, "events", self.in_place, self.output_bytes)
        timers: dict[Mode, Timer] = {"call": call}
        if "cold" in modes:
            cold = with_cold_weights(function, self._sets, self.checker.device, self.gpu.cache_bytes)
            timers["cold"] = self._graph(cold, self._sets, cold=True)
        if "hot" in modes:
            timers["hot"] = self._graph(function, self._hot_sets(), cold=False)
        return timers

    def _hot_sets(self) -> list[Arguments]:
        if not self.in_place:
            return [self.arguments] * len(self._sets)
        # Nothing can be restored inside a graph without being timed, so no set is used twice.
        fitting = self.gpu.cache_bytes // 2 // max(1, self.arguments.nbytes)
        sets = self._sets[: max(MIN_CALLS, fitting)]
        if 0 < fitting < len(sets) / 2:
            self.checker.warnings.setdefault(LUKEWARM)
        return sets

    def _graph(self, function: Function, sets: list[Arguments], *, cold: bool) -> GraphTimer:
        return GraphTimer(
            self.gpu,
            function,
            sets,
            self.checker,
            cold=cold,
            call_us=self._call_us,
            output_bytes=self.output_bytes,
        )


Method = EagerMethod | GraphMethod

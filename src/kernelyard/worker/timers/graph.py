"""`cold` and `hot`, by replaying a graph of many calls."""

import random
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import torch

from kernelyard.suites.suite import Function
from kernelyard.timing.samples import Turn
from kernelyard.worker.arguments import Arguments, mark_all_changed, restore_all
from kernelyard.worker.checks.checker import Checker, own_outputs
from kernelyard.worker.checks.tensors import any_unwritten, poison
from kernelyard.worker.gpu import GOLDEN_RATIO, Gpu, allocate, time_spans
from kernelyard.worker.timers.spread import Spread

TURN_US = 2000
MAX_REPLAYS = 5
CALLS_CHECKED_IN_FULL = 3
PAGE_BYTES = 2 << 20


class GraphTimer:
    """`sets` has the arguments of each call in the graph: distinct for `cold`, most often one for `hot`."""

    def __init__(
        self,
        gpu: Gpu,
        function: Function,
        sets: list[Arguments],
        checker: Checker,
        *,
        cold: bool,
        call_us: float,
        output_bytes: int,
    ) -> None:
        self._gpu = gpu
        self._function = function
        self._sets = sets
        self._distinct = list(dict.fromkeys(sets))
        self._checker = checker
        self._cold = cold
        self._replays = max(1, min(MAX_REPLAYS, int(TURN_US / (call_us * len(sets)))))
        self._graph: torch.cuda.CUDAGraph | None = None
        self._results_bytes = output_bytes * (len(sets) if cold else 1)
        self._turns = 0
        self._moves: list[int] = []

    def turn(self, least_replays: int = 1) -> Turn:
        graph, calls = self._capture(self._sets), len(self._sets)
        # A first replay uploads the graph and warms the cache. A long `cold` one needs only the upload.
        ready = self._cold and self._replays == 1 and self._gpu.upload(graph)
        replays = max(self._replays, least_replays)
        spans = time_spans(replays + (not ready), graph.replay, self._reset)[-replays:]
        return Turn(samples_us=[span / calls for span in spans], timer="graph", calls=calls)

    @property
    def sets(self) -> list[Arguments]:
        return self._distinct

    def time_once(self) -> tuple[float, Any]:
        """One replay, on the arguments as they are, and its last result."""
        if self._graph is None or self._moved():
            self._capture(self._sets)
        assert self._graph
        return time_spans(1, self._graph.replay, self._gpu.flush)[0], self._gpu.results[-1][1]

    def sustain(self, seconds: float) -> None:
        replay, end = self._capture(self._sets).replay, perf_counter() + seconds
        while perf_counter() < end:
            time_spans(self._replays, replay, partial(restore_all, self._distinct))

    def check(self) -> None:
        """Poisons the outputs, replays the graph that was timed on fresh values, and checks them.

        It must follow this timer's own turn, since any other's frees its results.
        """
        first = self._sets[0]
        if self._graph is None or (not self._cold and first.written(first.values)):
            self._capture(self._distinct)  # Many writes to one set give nothing that the reference gives.
        chance = random.SystemRandom()  # Not the seeded generator, which the code under test can see.
        timed = [arguments for arguments, _ in self._gpu.results]
        chosen = dict.fromkeys([timed[-1], *chance.choices(timed, k=CALLS_CHECKED_IN_FULL - 1)])
        restore_all(self._distinct)
        for arguments in chosen:
            arguments.refresh()
        self._spread.update()
        if self._moved():
            self._capture(self._distinct if self._cold else timed)
        assert self._graph
        calls = self._gpu.results
        outputs = [own_outputs(result, arguments) for arguments, result in calls]
        if len(calls) > 1 and {t.data_ptr() for t in outputs[0]} & {t.data_ptr() for t in outputs[-1]}:
            raise self._checker.wrong(
                "it returns the same memory from every call, so its writes would stay in the cache; "
                "allocate the result, or take it as an argument that the suite's `writes` lists"
            )
        everything = [output for of_call in outputs for output in of_call]
        poison(everything)
        checks = [(result, each, each.snapshot()) for each, result in calls if each in chosen]
        self._graph.replay()
        for check in checks:
            self._checker.verify(*check)
        if any_unwritten(everything):
            raise self._checker.wrong("some calls in the timed graph left their result unwritten")

    def _capture(self, sets: list[Arguments]) -> torch.cuda.CUDAGraph:
        """A new graph, with its results in new places.

        Where an output lies relative to its input can move a kernel's time by 8%, and one graph's replays
        agree with each other all the same. So that rounds show this, each pairs them differently, in a
        sequence that is the same for both sides of a comparison and for every repeat.
        """
        self._turns += 1
        order = random.Random(self._turns).sample(sets, len(sets))
        # Room is left for temporaries.
        spare_pages = max(0, self._gpu.pool_bytes - 2 * self._results_bytes) // PAGE_BYTES
        displacement = PAGE_BYTES * int(spare_pages * (self._turns * GOLDEN_RATIO % 1))

        def calls() -> list[tuple[Arguments, Any]]:
            _held = allocate(displacement)
            if self._cold:
                return [(arguments, self._function(*arguments.for_call)) for arguments in order]
            elsewhere = self._spread.rotating(self._function)
            for arguments in order[1:]:
                elsewhere(*arguments.for_call)  # Dropped at once, so the next call reuses its memory.
            return [(order[0], self._function(*order[0].for_call))]

        self._spread.update()
        self._gpu.results = []
        # What a call caches by its arguments' versions must be made inside the graph, and not used outside.
        mark_all_changed(self._distinct)
        self._graph, self._gpu.results = self._gpu.capture(calls)
        mark_all_changed(self._distinct)
        self._moves = [arguments.moves for arguments in self._distinct]
        return self._graph

    @cached_property
    def _spread(self) -> Spread:
        if len(self._distinct) == len(self._sets):  # Each call has its own place already.
            return Spread()
        return Spread.of(self._sets[0], self._checker.device.type, len(self._sets) - 1)

    def _moved(self) -> bool:
        return self._moves != [arguments.moves for arguments in self._distinct]

    def _reset(self) -> None:
        restore_all(self._distinct)
        if self._cold:
            self._gpu.flush()

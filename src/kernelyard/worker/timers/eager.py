"""Timers for plain calls: the `call` mode, and the profiler for what no graph can hold."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, Literal

import torch

from kernelyard.suites.suite import Function
from kernelyard.timing.samples import CALL_ROUNDS, Turn
from kernelyard.worker.arguments import Arguments
from kernelyard.worker.capture import synchronize
from kernelyard.worker.checks.checker import Checker
from kernelyard.worker.gpu import GOLDEN_RATIO, Gpu, allocate, time_spans
from kernelyard.worker.protocol import RowFailed

WARM_UPS = 20
CALLS = 100
ROUND_S = 0.05
LARGEST_MOVED_BYTES = 1 << 30
PROFILED_CALLS = 5
MARKER = "spin_kernel"  # What torch.cuda._sleep launches.


@dataclass
class EagerTimer:
    function: Function
    arguments: Arguments
    checker: Checker

    def check(self) -> None:
        self.checker.check_calls(self.function, self.arguments)

    @property
    def sets(self) -> list[Arguments]:
        return [self.arguments]

    def call(self) -> Any:
        return self.function(*self.arguments.for_call)

    def sustain(self, seconds: float) -> None:
        end = perf_counter() + seconds
        while perf_counter() < end:
            self.arguments.restore()
            self.call()


@dataclass
class CallTimer(EagerTimer):
    timer: Literal["events", "wall"]
    """`wall` waits for the whole device after each call. Events would miss work on another stream."""
    in_place: frozenset[int] = frozenset()
    output_bytes: int = 0
    calls: int = 0
    turns: int = 0

    def turn(self) -> Turn:
        self.arguments.restore()
        self.calls = self.calls or self._warm_up()
        self.turns += 1
        if self.timer == "events":
            _held = self._take_earlier_places()
            renew = partial(self.arguments.restore, self.in_place) if self.in_place else None
            return Turn(samples_us=time_spans(self.calls, self.call, renew), timer="events")
        with self._next_core():
            return Turn(samples_us=[self._fresh_call_us() for _ in range(self.calls)], timer="wall")

    def _take_earlier_places(self) -> list[torch.Tensor]:
        """Makes this round's results lie elsewhere. In an unlucky place, a kernel is slower in every call."""
        earlier = (self.turns - 1) % CALL_ROUNDS
        if not earlier or self.output_bytes > LARGEST_MOVED_BYTES:
            return []
        # The last is an uneven size, since a whole number of results away may be just as unlucky.
        shares = [1.0] * earlier + [1 + earlier * GOLDEN_RATIO % 1]
        return [allocate(int(share * self.output_bytes)) for share in shares]

    @contextmanager
    def _next_core(self) -> Iterator[None]:
        """Cores differ in speed, and a process tends to stay on one, so both sides share each round's."""
        if self.checker.device.type != "cpu" or sys.platform != "linux":
            yield
            return
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[self.turns % len(cores)]])
        try:
            yield
        finally:
            os.sched_setaffinity(0, cores)

    def _warm_up(self) -> int:
        """Gives the calls in a round: fewer than usual when they are long."""
        times: list[float] = []
        while len(times) < WARM_UPS and sum(times) < ROUND_S:
            start = perf_counter()
            self._fresh_call_us()
            times.append(perf_counter() - start)
        return max(3, min(CALLS, int(ROUND_S / min(times))))

    def _fresh_call_us(self) -> float:
        if self.in_place:
            self.arguments.restore(self.in_place)
        return self._wall_us(self.call)

    def time_once(self) -> tuple[float, Any]:
        results: list[Any] = []
        return self._wall_us(lambda: results.append(self.call())), results[0]

    def _wall_us(self, call: Callable[[], object]) -> float:
        on_gpu = self.checker.device.type != "cpu"
        if on_gpu:
            synchronize()
        start = perf_counter()
        call()
        if on_gpu:
            synchronize()
        return max(1e6 * (perf_counter() - start), 1e-3)


@dataclass
class ProfilerTimer(EagerTimer):
    """The time for which any stream is busy with a call. Afterwards, `call` reads several µs too high."""

    gpu: Gpu
    cold: bool
    forerunner: Arguments | None = None
    """For an untimed call before each timed one. A lone call's writes would stay in the cache, unpaid for."""

    def turn(self) -> Turn:
        sets = list(filter(None, (self.arguments, self.forerunner)))
        for arguments in sets:
            arguments.refresh()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(1 + PROFILED_CALLS):
                for arguments in sets:
                    arguments.restore()
                if self.cold:
                    self.gpu.flush()
                # Held, so that the timed call writes elsewhere.
                held = self.function(*self.forerunner.for_call) if self.forerunner else None
                _mark()
                self.call()
                _mark()
                del held
        activity = sorted(
            (event.time_range.start, event.time_range.end, event.name)
            for event in profile.events()
            if event.device_type.name == "CUDA"
        )
        marks = [index for index, (*_, name) in enumerate(activity) if MARKER in name]
        if len(marks) != 2 * (1 + PROFILED_CALLS):
            raise RowFailed(
                "raised", "it cannot be captured in a graph, and the profiler's trace of it is incomplete"
            )
        samples = [
            busy_time([(start, end) for start, end, _ in activity[first + 1 : last]])
            for first, last in zip(marks[2::2], marks[3::2], strict=True)
        ]
        if not all(samples):
            raise RowFailed("raised", "it does no work on the GPU, so it has only a `call` time")
        return Turn(samples_us=samples, timer="profiler")


def busy_time(spans: list[tuple[float, float]]) -> float:
    """The length of the union of spans that are sorted by their starts."""
    total, reached = 0.0, float("-inf")
    for start, end in spans:
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _mark() -> None:
    synchronize()
    torch.cuda._sleep(1)
    synchronize()

"""One case in the worker: its arguments, and each implementation's checks and timers."""

import importlib.util
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

import numpy
import torch

from kernelyard.schema import Case, Mode
from kernelyard.suites.suite import MAX_TOLERANCE, Function, Impl, Skip, Suite, argument_names, call_with
from kernelyard.worker.arguments import Arguments, tensors_in
from kernelyard.worker.checks.checker import Checker, own_outputs
from kernelyard.worker.checks.memory import OutOfBounds, check_memory
from kernelyard.worker.checks.reference import Reference, Study
from kernelyard.worker.gpu import Gpu
from kernelyard.worker.protocol import Cost, Prepared, RowFailed, Uncapturable
from kernelyard.worker.timers.eager import CallTimer, ProfilerTimer
from kernelyard.worker.timers.graph import GraphTimer

# A graph's length follows from sizes, not from a timing, so that every repeat of a job has the same one.
MIN_CALLS, MAX_CALLS = 16, 128
INPUT_BYTES = 2 << 30
# But long calls need no such company, and two workers must fit on one GPU.
MAX_GRAPH_US = 20_000
MEMORY_SHARE = 0.15

PRECISIONS = {
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "fp8",
    torch.float8_e4m3fnuz: "fp8",
}

Timer = GraphTimer | CallTimer | ProfilerTimer


@dataclass
class Bench:
    suite: Suite
    case: Case
    device: torch.device
    gpu: Gpu | None
    """None on a CPU, and where nothing is timed."""
    seed: int
    timers: dict[tuple[str, Mode], Timer] = field(default_factory=dict)
    _sets: dict[tuple[int, ...], list[Arguments]] = field(default_factory=dict)
    _studies: dict[tuple[object, ...], Study] = field(default_factory=dict)

    def prepare(self, name: str, modes: list[Mode], capture: bool, time_wrong: bool = False) -> Prepared:
        """Sets up, checks, and readies the timers. `capture` is false once a graph has failed it."""
        impl = self.suite.impls[name]
        variants = self._set_up(impl)
        checker, arguments = self._checker(impl, variants[0])
        _seed(self.seed, self.case, name)
        # Guard pages end the worker when they find something, so they are for a job that only checks.
        pages = not modes and self.device.type == "cuda" and not torch.version.hip
        pages &= not (self.suite.allow_overread or impl.allow_overread)

        def check(function: Function) -> int:
            check_memory(checker, function, arguments, pages=pages)  # First: stray writes spoil the rest.
            return checker.check_calls(function, arguments)

        def make_timers(checker: Checker, output_bytes: int) -> Function:
            if self.gpu and capture:
                timers = self._graph_timers(self.gpu, variants, checker, arguments, output_bytes)
            else:
                timers = self._eager_timers(variants, checker, arguments)
            self.timers |= {(name, mode): timers[mode] for mode in modes}
            return timers["call"].function

        wrong = None
        try:
            # Any variant may be the fastest on some day, so a job that only checks tries them all.
            output_bytes = max(map(check, variants[:1] if modes else variants))
            if modes:
                if (fastest := make_timers(checker, output_bytes)) is not variants[0]:
                    check_memory(checker, fastest, arguments, pages=False)
                checker.check_repeats(fastest, arguments)
        except RowFailed as failure:
            if not time_wrong or isinstance(failure, OutOfBounds):
                raise
            wrong, first = str(failure), variants[0]
            # A graph must still hold all of its work, so it is compared with the callable itself.
            itself = replace(checker, reference=first, check=None, tolerance=MAX_TOLERANCE, study=Study())
            make_timers(itself, sum(each.nbytes for each in own_outputs(first(*arguments.values), arguments)))
        return Prepared(
            cost=self._cost(impl, arguments),
            differs=impl.differs,
            cache_bytes=self.gpu.cache_bytes if self.gpu else 0,
            warnings=[*checker.study.warnings, *checker.warnings],
            wrong=wrong,
        )

    def _set_up(self, impl: Impl) -> list[Function]:
        if impl.requires and importlib.util.find_spec(impl.requires.partition(".")[0]) is None:
            raise Skip(f"{impl.requires} is not installed")
        _seed(self.seed, self.case)
        made = call_with(impl.setup, self.case, self.device)
        variants = made if isinstance(made, list) else [made]
        if not variants or not all(map(callable, variants)):
            raise TypeError(
                f"the set-up of {impl.name} returns {made!r:.80}, not a callable or a list of them"
            )
        return variants

    def _checker(self, impl: Impl, function: Function) -> tuple[Checker, Arguments]:
        suite = self.suite
        reference, check = impl.reference or suite.default_reference, impl.check or suite.default_check
        scratch = suite.scratch_positions(impl, reference, function)
        [arguments] = self._arguments([*suite.written_positions(reference, function), *scratch], 1)
        names = (argument_names(reference) if reference else []) or argument_names(function)
        tolerance = suite.tolerance if impl.tolerance is None else impl.tolerance
        checker = Checker(reference, tolerance, self.device, self.seed, check, self.case, names, scratch)
        writes = checker.writes(arguments)
        if not reference or (check and not writes):
            return checker, arguments
        key = (id(reference), tuple(writes), repr(tolerance))
        if key not in self._studies:
            _seed(self.seed, self.case, "study")
            labels = [checker.name(position) for position in range(len(arguments.values))]
            self._studies[key] = Reference(reference, writes).study(arguments, labels, tolerance)
        study = replace(self._studies[key], warnings=[]) if check else self._studies[key]
        return replace(checker, study=study), arguments

    def _graph_timers(
        self, gpu: Gpu, variants: list[Function], checker: Checker, arguments: Arguments, output_bytes: int
    ) -> dict[Mode, Timer]:
        for variant in variants:
            gpu.warm_up(partial(variant, *arguments.values))
        timer = partial(GraphTimer, gpu, checker=checker, output_bytes=output_bytes)
        # Capture can miss work in silence, such as a side stream's. The plain calls were right.
        probe = timer(variants[0], [arguments], cold=True, call_us=1)
        try:
            probe.check()
        except RowFailed as failure:
            raise Uncapturable("a graph of it misses some of its work") from failure
        call_us = max(1.0, min(probe.turn().samples_us))

        by_size = max(MIN_CALLS, min(MAX_CALLS, INPUT_BYTES // max(1, arguments.nbytes)))
        by_memory = MEMORY_SHARE * gpu.total_bytes / max(1, arguments.nbytes + output_bytes)
        calls = max(1, int(min(by_size, by_memory, MAX_GRAPH_US / call_us)))
        sets = self._arguments(arguments.positions, calls)
        timer = partial(timer, call_us=call_us)
        function = _fastest(variants, lambda variant: timer(variant, sets, cold=True))
        return {
            "cold": timer(function, sets, cold=True),
            "hot": timer(function, [arguments] * len(sets), cold=False),
            "call": CallTimer(function, arguments, checker, "events"),
        }

    def _eager_timers(
        self, variants: list[Function], checker: Checker, arguments: Arguments
    ) -> dict[Mode, Timer]:
        function = _fastest(variants, lambda variant: CallTimer(variant, arguments, checker, "wall"))
        timers: dict[Mode, Timer] = {"call": CallTimer(function, arguments, checker, "wall")}
        if self.gpu:
            # Beside very large arguments the cache is nothing, and a second set might not fit.
            spare = self._arguments(arguments.positions, 2)[1] if arguments.nbytes <= INPUT_BYTES else None
            timer = partial(ProfilerTimer, function, arguments, checker, self.gpu)
            timers |= {"cold": timer(cold=True, forerunner=spare), "hot": timer(cold=False)}
        return timers

    def _arguments(self, written: list[int], count: int) -> list[Arguments]:
        """Made once for the case, and shared by its implementations."""
        assert self.suite.make_inputs
        make = partial(call_with, self.suite.make_inputs, self.case, self.device)
        sets = self._sets.setdefault(tuple(written), [])
        sets += [Arguments(make, written, self.device) for _ in range(count - len(sets))]
        return sets[:count]

    def _cost(self, impl: Impl, arguments: Arguments) -> Cost:
        function = impl.cost or self.suite.default_cost
        given = call_with(function, self.case, self.device) if function else {}
        first = next((tensor.dtype for tensor in tensors_in(arguments.values)), torch.float32)
        return Cost.model_validate({"precision": PRECISIONS.get(first), **given})


def _fastest(variants: list[Function], make_timer: Callable[[Function], Timer]) -> Function:
    if len(variants) == 1:
        return variants[0]
    return min(
        variants, key=lambda variant: min(median(make_timer(variant).turn().samples_us) for _ in range(2))
    )


def _seed(*parts: object) -> None:
    """The job's seed repeats a row's first check, whichever other cases and implementations run.

    Each implementation is checked on other values, so that none can find another's results in freed memory.
    """
    random.seed(repr(parts))
    numpy.random.seed(random.getrandbits(32))
    torch.manual_seed(random.getrandbits(63))

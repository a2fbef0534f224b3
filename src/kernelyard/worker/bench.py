"""One case in the worker: its arguments, and each implementation's checks and timers."""

import importlib.util
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy
import torch

from kernelyard.schema import Case, Mode
from kernelyard.suites.flags import FLAGS
from kernelyard.suites.suite import MAX_TOLERANCE, Function, Impl, Skip, Suite, argument_names, call_with
from kernelyard.worker.arguments import Arguments, tensors_in
from kernelyard.worker.capture import Capturer
from kernelyard.worker.checks.checker import Checker, own_outputs
from kernelyard.worker.checks.memory import OutOfBounds, check_memory
from kernelyard.worker.checks.outputs import written_of
from kernelyard.worker.checks.reference import Reference, Study
from kernelyard.worker.checks.reuse import check_reuse
from kernelyard.worker.costs import PRECISIONS as PRECISIONS  # Released here.
from kernelyard.worker.costs import work_of
from kernelyard.worker.facts.observer import Observer
from kernelyard.worker.gpu import Gpu
from kernelyard.worker.packing import PackedArguments, packed
from kernelyard.worker.protocol import CallFacts, Choices, Prepared, RowFailed, Work
from kernelyard.worker.timers.method import INPUT_BYTES as INPUT_BYTES  # Released here.
from kernelyard.worker.timers.method import MAX_CALLS as MAX_CALLS  # Released here.
from kernelyard.worker.timers.method import MAX_GRAPH_US as MAX_GRAPH_US  # Released here.
from kernelyard.worker.timers.method import MEMORY_SHARE as MEMORY_SHARE  # Released here.
from kernelyard.worker.timers.method import MIN_CALLS as MIN_CALLS  # Released here.
from kernelyard.worker.timers.method import EagerMethod, GraphMethod, Method, Timer
from kernelyard.worker.tuning import Tuning
from kernelyard.worker.weights import held_by, storage_bytes

RECOMPILATIONS = 8
"""What dynamo allows one function, before it falls back to eager code."""
NOTABLE_BYTES = 1 << 20


@dataclass
class Bench:
    suite: Suite
    case: Case
    device: torch.device
    gpu: Gpu | None
    """None on a CPU, and where nothing is timed."""
    seed: int
    timers: dict[tuple[str, Mode], Timer] = field(default_factory=dict)
    observers: dict[str, Observer] = field(default_factory=dict)
    _tunings: dict[str, Tuning] = field(default_factory=dict)
    _sets: dict[tuple[object, ...], list[Arguments]] = field(default_factory=dict)
    _studies: dict[tuple[object, ...], Study] = field(default_factory=dict)

    def prepare(self, name: str, modes: list[Mode], capture: bool, time_wrong: bool = False) -> Prepared:
        """Sets up, checks, and readies the timers. `capture` is false once a graph has failed it."""
        impl = self.suite.impls[name]
        variants, hidden_bytes = self.set_up(impl)
        checker, arguments = self._checker(impl, variants[0])
        if "cold" in modes and hidden_bytes > NOTABLE_BYTES:
            checker.warnings.setdefault(
                f"its set-up keeps {hidden_bytes / 1e6:.0f} MB that cannot be copied for each call; "
                "any weights there stay in the cache in `cold`, so pass them as arguments"
            )
        _seed(self.seed, self.case, name)
        # Guard pages end the worker when they find something, so they are for a job that only checks.
        pages = not modes and self.device.type == "cuda" and not torch.version.hip
        pages &= not (self.suite.allow_overread or impl.allow_overread)

        def check(function: Function) -> int:
            check_memory(checker, function, arguments, pages=pages)  # First: stray writes spoil the rest.
            return checker.check_calls(function, arguments)

        def tune(checker: Checker, output_bytes: int) -> Tuning:
            method = self._method(impl, variants, checker, arguments, output_bytes, capture)
            tuning = self._tunings[name] = Tuning(variants, method)
            tuning.choose_variant()
            return tuning

        wrong = None
        try:
            # Any variant may be the fastest on some day, so a job that only checks tries them all.
            output_bytes = max(map(check, variants[:1] if modes else variants))
            if modes:
                tuning = tune(checker, output_bytes)
                _check_choice(tuning, guarded=tuning.function is variants[0])
        except RowFailed as failure:
            if not time_wrong or isinstance(failure, OutOfBounds):
                raise
            wrong, first = str(failure), variants[0]
            # A graph must still hold all of its work, so it is compared with the callable itself.
            itself = _against_itself(checker, impl, first)
            tune(itself, sum(each.nbytes for each in own_outputs(first(*arguments.for_call), arguments)))
        if modes:
            self._make_timers(name, modes)
        elif self.device.type != "cpu" and not self.gpu:  # For `facts`, which follow at once: one is enough.
            method = EagerMethod(None, checker, arguments, lambda _: [arguments], frozenset())
            self._tunings = {name: Tuning(variants[:1], method)}
        return Prepared(
            differs=impl.differs,
            cache_bytes=self.gpu.cache_bytes if self.gpu else 0,
            warnings=[*checker.study.warnings, *checker.warnings],
            wrong=wrong,
        )

    def choices(self, name: str) -> Choices:
        return self._tunings[name].choices()

    def adopt(self, name: str, choices: Choices) -> bool:
        """Offers it what the other version's tuning chose. Gives whether it took that."""
        tuning = self._tunings[name]
        if adopted := tuning.adopt(choices):
            _check_choice(tuning, guarded=False)
        self._make_timers(name, [mode for impl, mode in self.timers if impl == name])
        return adopted

    def work(self, name: str, mode: Mode) -> Work:
        impl, method = self.suite.impls[name], self._tunings[name].method
        function, sets = impl.cost or self.suite.default_cost, self.timers[name, mode].sets
        work = work_of(function, self.case, self.device, sets, method.checker.names)
        # A view of what `prepare` made could be a result that was worked out untimed.
        if isinstance(method, GraphMethod) and not method.output_bytes and not impl.prepare:
            written = tensors_in(method.arguments.written(method.arguments.values))
            work.writes_nothing = not any(tensor.numel() for tensor in written)
        return work

    def facts(self, name: str, capturer: Capturer | None, arch: str) -> CallFacts:
        """Without a `capturer` they come from the profiler, which slows every later call."""
        tuning = self._tunings[name]
        if self.device.type == "cpu":
            return CallFacts(choice=tuning.description())
        tuning.choices()
        method = tuning.method
        observer = Observer(tuning.function, method.arguments, arch)
        if self.gpu:
            self.observers[name], self.gpu.results = observer, []
        elif torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
            torch.cuda.empty_cache()  # Earlier rows' graphs have left their pools, and a capture frees none.
        peak_memory_bytes = observer.peak_memory_bytes()
        checker = None if isinstance(method, GraphMethod) else method.checker
        kernels = observer.captured(capturer, checker) if capturer else observer.traced()
        return CallFacts(kernels=kernels, peak_memory_bytes=peak_memory_bytes, choice=tuning.description())

    def set_up(self, impl: Impl) -> tuple[list[Function], int]:
        """Its variants, and how many bytes it keeps on the GPU in tensors that cannot be found."""
        if impl.requires and importlib.util.find_spec(impl.requires.partition(".")[0]) is None:
            raise Skip(f"{impl.requires} is not installed")
        _seed(self.seed, self.case)
        before = torch.cuda.memory_allocated() if self.gpu else 0
        made = call_with(impl.setup, self.case, self.device)
        kept = torch.cuda.memory_allocated() - before if self.gpu else 0
        variants = made if isinstance(made, list) else [made]
        if not variants or not all(map(callable, variants)):
            raise TypeError(
                f"the set-up of {impl.name} returns {made!r:.80}, not a callable or a list of them"
            )
        if config := sys.modules.get("torch._dynamo.config"):
            # The count is the function's, however many implementations and variants compile it.
            needed = RECOMPILATIONS * (len(self.suite.impls) + len(variants))
            setattr(config, "recompile_limit", max(config.recompile_limit, needed))  # noqa: B010
        return variants, kept and kept - storage_bytes(held_by(variants, self.device))

    def _checker(self, impl: Impl, function: Function) -> tuple[Checker, Arguments]:
        suite, takes_inputs = self.suite, impl.prepare or function
        reference, check = impl.reference or suite.default_reference, impl.check or suite.default_check
        scratch = suite.scratch_positions(impl, reference, takes_inputs)
        [arguments] = self._set_maker(impl, [*suite.written_positions(reference, takes_inputs), *scratch])(1)
        names = (argument_names(reference) if reference else []) or argument_names(takes_inputs)
        tolerance = suite.tolerance if impl.tolerance is None else impl.tolerance
        # Each has flags of its own.
        judge, own_check = (each and FLAGS.bind(each, id(each)) for each in (reference, check))
        checker = Checker(judge, tolerance, self.device, self.seed, own_check, self.case, names, scratch)
        writes = checker.writes(arguments)
        if not judge or (check and not writes):
            return checker, arguments
        key = (id(reference), tuple(writes), repr(tolerance))
        if key not in self._studies:
            _seed(self.seed, self.case, "study")
            labels = [checker.name(position) for position in range(len(arguments.values))]
            self._studies[key] = Reference(judge, writes).study(arguments, labels, tolerance)
        study = replace(self._studies[key], warnings=[]) if check else self._studies[key]
        return replace(checker, study=study), arguments

    def _method(
        self,
        impl: Impl,
        variants: list[Function],
        checker: Checker,
        arguments: Arguments,
        output_bytes: int,
        capture: bool,
    ) -> Method:
        written = written_of(arguments.values, checker.writes(arguments))
        outputs = [written[index].tensor for index in checker.study.overwritten]
        in_place = frozenset[int]().union(*(arguments.changed_by(variant, outputs) for variant in variants))
        make_sets = self._set_maker(impl, arguments.positions)
        if not (self.gpu and capture):
            return EagerMethod(self.gpu, checker, arguments, make_sets, in_place)
        method = GraphMethod(self.gpu, checker, arguments, make_sets, in_place, output_bytes)
        method.fit(variants)
        return method

    def _make_timers(self, name: str, modes: list[Mode]) -> None:
        tuning = self._tunings[name]
        timers = tuning.method.timers(tuning.function, modes)
        self.timers |= {(name, mode): timers[mode] for mode in modes}
        # However many checks each made, both versions of a comparison are timed on the same values.
        _seed(self.seed, self.case, name, "timed")
        tuning.method.arguments.refresh()

    def _set_maker(self, impl: Impl, written: list[int]) -> Callable[[int], list[Arguments]]:
        """Sets are made once for the case, and shared by those of its implementations that pack nothing."""
        assert self.suite.make_inputs
        make = FLAGS.bind(partial(call_with, self.suite.make_inputs, self.case, self.device), None)
        sets = self._sets.setdefault((impl.prepare and impl.name, *written), [])
        given = (make, written, self.device)

        # A method keeps this. If it held `self`, that cycle would keep the case's memory after its end.
        def first(count: int) -> list[Arguments]:
            while impl.prepare and len(sets) < count:
                sets.append(PackedArguments(*given, impl.prepare))
            with FLAGS.of(None):  # Once for all, since a switch can cost more than a set.
                sets.extend(Arguments(*given) for _ in range(count - len(sets)))
            return sets[:count]

        return first


def _check_choice(tuning: Tuning, *, guarded: bool) -> None:
    """What only the callable that is timed must pass. `guarded` says that its memory has been checked."""
    function, method = tuning.function, tuning.method
    if not guarded:
        check_memory(method.checker, function, method.arguments, pages=False)
    method.checker.check_repeats(function, method.arguments)
    check_reuse(method.checker, method.arguments, method.in_place, method.lone(function).time_once)


def _against_itself(checker: Checker, impl: Impl, function: Function) -> Checker:
    def packing_first(*values: object) -> object:
        return function(*packed(impl.prepare, values)) if impl.prepare else function(*values)

    return replace(checker, reference=packing_first, check=None, tolerance=MAX_TOLERANCE, study=Study())


def _seed(*parts: object) -> None:
    """The job's seed repeats a row's first check, whichever other cases and implementations run.

    Each implementation is checked on other values, so that none can find another's results in freed memory.
    """
    random.seed(repr(parts))
    numpy.random.seed(random.getrandbits(32))
    torch.manual_seed(random.getrandbits(63))

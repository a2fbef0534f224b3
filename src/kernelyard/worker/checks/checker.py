"""Checks what a callable, or a graph of its calls, has done, on values that it has never seen."""

import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from kernelyard.schema import Case
from kernelyard.suites.suite import Function, Tolerance, call_with, takes
from kernelyard.worker.arguments import Arguments, Values, duplicate, held_tensors, tensors_in
from kernelyard.worker.blame import MAX_LENGTH
from kernelyard.worker.checks.compare import STRETCH, TOLERANCES, change_mismatch, mismatch
from kernelyard.worker.checks.outputs import (
    Output,
    ordered_like,
    results_of,
    structure_mismatch,
    tolerances_for,
    written_of,
)
from kernelyard.worker.checks.reference import Reference, Study, SuiteFailed
from kernelyard.worker.checks.tensors import address, copy_of, is_ordinary, poison, same_bits, synchronize
from kernelyard.worker.protocol import RowFailed

# An optimizer's constants, such as 1 - 0.999, lose digits in float32 that its weights do not.
LEAST_CHANGE_TOLERANCE = 2**-9


@dataclass(frozen=True)
class Checker:
    reference: Function | None
    tolerance: Tolerance | None
    device: torch.device
    seed: int
    check: Function | None = None
    """The suite's own, in place of the comparison."""
    case: Case = field(default_factory=dict)
    names: Sequence[str] = ()
    """Of the arguments, as far as they have any."""
    scratch: Sequence[int] = ()
    study: Study = field(default_factory=Study)
    warnings: dict[str, None] = field(default_factory=dict)
    """Gathered by the checks, in order."""

    def check_calls(self, function: Function, arguments: Arguments) -> int:
        """Calls twice on one memory with new values, which exposes a cached result. Gives the bytes out."""
        for _ in range(2):
            arguments.refresh()
            before = arguments.snapshot()
            synchronize(self.device)
            result = function(*arguments.for_call)
            self.verify(result, arguments, before)
            if not self.check:
                self._compare_held(arguments.values, before)
            outputs = own_outputs(result, arguments)
            poison(outputs)
            nbytes = sum(output.nbytes for output in outputs)
            del result, outputs, before  # So that an unwritten `torch.empty` gets this memory back.
        arguments.restore()
        return nbytes

    def check_repeats(self, function: Function, arguments: Arguments) -> None:
        """A result remembered by its arguments' versions is right, but timed calls would do no work."""

        def results() -> list[Tensor]:
            synchronize(self.device)
            returned = function(*arguments.for_call)
            synchronize(self.device)
            return [copy_of(output) for output in own_outputs(returned, arguments)]

        def same(first: list[Tensor], second: list[Tensor]) -> bool:
            return len(first) == len(second) > 0 and all(map(same_bits, first, second))

        first = results()
        # Integers stay: what a library has worked out from offsets must not go stale behind its back.
        has_floats = any(tensor.is_floating_point() for tensor in tensors_in(arguments.values))
        arguments.restore()
        arguments.refill(lambda tensor: tensor.is_floating_point() or not has_floats)
        remembered = same(first, results())
        arguments.restore()
        arguments.mark_changed()
        if remembered and not same(first, results()):
            raise self.wrong(
                "it remembers its result until an argument's version changes, so it cannot be timed"
            )
        arguments.restore()

    def verify(self, result: Any, arguments: Arguments, before: Values) -> None:
        """`before` is a snapshot from before the call. The reference runs on it, and only afterwards."""
        synchronize(self.device)
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor) and type(leaf) not in (Tensor, torch.nn.Parameter):
                raise self.wrong(
                    f"it returns a {type(leaf).__name__}, which could put off its work until it is read"
                )
        writes = self.writes(arguments)
        # Copied now, so that work finished later, by a thread, does not count.
        got = tree_map_only(Tensor, copy_of, result)
        written = {at: tree_map_only(Tensor, copy_of, arguments.values[at]) for at in writes}
        if (position := arguments.undeclared_write(before)) is not None:
            name = self.name(position)
            if position in arguments.positions:
                raise self.wrong(f"it wrote outside {name}, in the storage of which that is a view")
            raise self.wrong(f"it changed {name}, which is in neither `writes` nor `scratch`")
        if any(map(arguments.packs_result, tensors_in((got, written)))):
            raise self.wrong("`prepare` already makes its result, so the timed call has nothing left to do")
        after = tuple(written.get(position, value) for position, value in enumerate(arguments.values))
        if self.check:
            self._run_own_check(self.check, result, got, after, arguments, before)
        else:
            self._compare(result, got, after, arguments, before)

    def writes(self, arguments: Arguments) -> dict[int, str | int]:
        """The arguments that are checked like results: by position, each one's name or else its number."""
        scratch = {position % len(arguments.values) for position in self.scratch}
        names = dict(enumerate(self.names))
        return {at: names.get(at, at) for at in arguments.positions if at not in scratch}

    def name(self, position: int) -> str:
        return f"argument {position}" + (f" (`{self.names[position]}`)" if position < len(self.names) else "")

    def wrong(self, problem: str, *, fatal: bool = False) -> RowFailed:
        return RowFailed("wrong", f"{problem} (seed {self.seed})", fatal)

    def _compare(self, result: Any, got: Any, after: Values, arguments: Arguments, before: Values) -> None:
        assert self.reference
        writes = self.writes(arguments)
        reference = Reference(self.reference, writes)
        starts = {index: copy_of(written_of(before, writes)[index].tensor) for index in self.study.updated}
        want = reference(before)
        result, got = ordered_like(result, want), ordered_like(got, want)
        results = results_of(want)
        expected = results + written_of(before, writes)
        if any(leaf is not None for leaf in tree_leaves(want)) and (problem := structure_mismatch(got, want)):
            raise self.wrong(problem)
        if not expected:
            raise self.wrong(
                "the reference returns nothing, and the suite has no `writes`: nothing can be checked"
            )
        actual = (results_of(got) if results else []) + written_of(after, writes)
        tolerances = tolerances_for(expected, self.tolerance)
        for index, (ours, theirs, tolerance) in enumerate(zip(actual, expected, tolerances, strict=True)):
            problem = mismatch(ours.tensor, theirs.tensor, tolerance)
            if problem and theirs.tensor.numel() < STRETCH and theirs.tensor.dtype in TOLERANCES:
                # Too few elements to show how large such values are, so other inputs must.
                typical = reference.typical_size(index, arguments)
                problem = mismatch(ours.tensor, theirs.tensor, tolerance, typical)
            if (start := starts.get(index - len(results))) is not None:
                allowed = _change_tolerance(tolerance, before)
                if in_change := change_mismatch(ours.tensor, theirs.tensor, start, allowed):
                    raise self.wrong(f"{theirs.label}, in what the call added to it: {in_change}")
            if problem:
                raise self.wrong(f"{theirs.label}: {problem}")
        self._check_layouts(results_of(result) if results else [], results, arguments, before)

    def _compare_held(self, ours: Values, theirs: Values) -> None:
        """Only a warning: what a module or a dataclass holds may be a cache, or a workspace."""
        for position, values in enumerate(zip(ours, theirs, strict=True)):
            held = ([t for t in held_tensors(value) if is_ordinary(t) and not t.is_meta] for value in values)
            if any(not same_bits(*pair) and mismatch(*pair) for pair in zip(*held, strict=False)):
                self.warnings.setdefault(
                    f"a tensor inside {self.name(position)} is not left as the reference leaves it: "
                    "to have it checked, pass it in a list or a dict, and name that in `writes`"
                )

    def _check_layouts(
        self, ours: list[Output], theirs: list[Output], arguments: Arguments, before: Values
    ) -> None:
        """The same values can be had for less work, by leaving them where they are."""
        writable = {address(tensor) for tensor in tensors_in(arguments.written(arguments.values))}
        inputs = {address(t): at for at, value in enumerate(arguments.values) for t in tensors_in(value)}
        reference_inputs = {address(tensor) for tensor in tensors_in(before)}
        for output, wanted in zip(ours, theirs, strict=True):
            got, want = output.tensor, wanted.tensor
            if not address(got) or not address(want) or got.shape != want.shape:
                continue
            if address(got) in inputs.keys() - writable and address(want) not in reference_inputs:
                viewed = self.name(inputs[address(got)])
                raise self.wrong(f"{wanted.label} is a view of {viewed}, where the reference makes a copy")
            if any(a != b and n > 1 for a, b, n in zip(got.stride(), want.stride(), got.shape, strict=True)):
                self.warnings.setdefault(
                    f"{wanted.label} has strides {got.stride()}, and the reference's has {want.stride()}: "
                    "the two may not do the same work"
                )

    def _run_own_check(
        self, check: Function, result: Any, got: Any, after: Values, arguments: Arguments, before: Values
    ) -> None:
        writes = self.writes(arguments)
        offered = {"args": before, "got": got, "written": _by_name(after, writes)}
        if self.reference and takes(check, "want", "want_written"):
            values = duplicate(before)
            want = Reference(self.reference, writes)(values)
            offered |= {"want": want, "want_written": _by_name(values, writes)}
            if not structure_mismatch(result, want):
                ours = results_of(ordered_like(result, want))
                self._check_layouts(ours, results_of(want), arguments, values)
        returned = set(map(address, tensors_in(result)))
        for output in written_of(arguments.values, writes) if not takes(check, "written") else ():
            if address(output.tensor) not in returned:
                self.warnings.setdefault(f"nothing checks {output.label}: have the check take `written`")
        try:
            passed = _means_passed(call_with(check, self.case | offered, self.device))
        except _check_failures() as failure:
            line = traceback.extract_tb(failure.__traceback__)[-1].line
            message = (str(failure).strip() or f"the check failed: {line}")[:MAX_LENGTH]
            raise self.wrong(message.encode(errors="replace").decode()) from None
        except Exception as error:
            raise SuiteFailed("in the check") from error
        if not passed:
            raise self.wrong("the check returned false")


def _check_failures() -> tuple[type[BaseException], ...]:
    """`pytest.fail` raises no Exception. Importing pytest is slow, and a check that uses it has done so."""
    pytest = sys.modules.get("pytest")
    return (AssertionError, pytest.fail.Exception) if pytest else (AssertionError,)


def _means_passed(verdict: Any) -> bool:
    """A check may assert, or return what `torch.equal` or `==` gives."""
    try:
        return verdict is None or bool(torch.as_tensor(verdict).all())
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"it returned {verdict!r:.80}; assert, or return True or False") from None


def own_outputs(result: Any, arguments: Arguments) -> list[Tensor]:
    """The returned tensors that are not views of an argument."""
    inputs = {0, *map(address, arguments.tensors())}
    return [tensor for tensor in tensors_in(result) if tensor.numel() and address(tensor) not in inputs]


def _by_name(values: Values, writes: Mapping[int, str | int]) -> dict[str | int, Any]:
    return {name: values[position] for position, name in writes.items()}


def _change_tolerance(given: float | None, values: Values) -> float:
    """A change is no more exact than what it is made from, such as bfloat16 moments of float32 weights."""
    return max(given or 0, LEAST_CHANGE_TOLERANCE, *(TOLERANCES.get(t.dtype, 0) for t in tensors_in(values)))

"""Finds accesses just outside a call's tensors, and results that depend on memory that nothing wrote."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import UntypedStorage

from kernelyard.suites.suite import Function, Skip
from kernelyard.worker.arguments import Arguments, held_tensors, tensors_in
from kernelyard.worker.blame import describe
from kernelyard.worker.checks.checker import Checker
from kernelyard.worker.checks.guards import Guards, Key, Layout, Part, Side
from kernelyard.worker.checks.outputs import results_of
from kernelyard.worker.checks.pages import release_pages
from kernelyard.worker.checks.reference import Poison, Reference
from kernelyard.worker.checks.tensors import address, synchronize
from kernelyard.worker.protocol import RowFailed

SIDES: dict[Side, str] = {"after": "past the end of", "before": "before the start of"}
TEMPORARIES = "a tensor that it allocates"
PACKED = "a tensor that `prepare` makes"
MAX_SUSPECTS = 8


class OutOfBounds(RowFailed):
    """It writes outside its tensors, so it cannot be run without guards."""


class Unguardable(Exception):
    """The call went wrong under guards. If a plain call does not, the guards were the cause."""


def check_memory(checker: Checker, function: Function, arguments: Arguments, *, pages: bool) -> None:
    """Calls the function under guards, with poison in the outputs that the reference overwrites."""
    arguments.refresh()
    poisons = []
    if checker.reference and checker.study.overwritten:
        reference = Reference(checker.reference, checker.writes(arguments))
        poisons = reference.poisons(arguments.values, checker.study.overwritten)
    check = MemoryCheck(checker, function, arguments, poisons)
    try:
        check.run(pages=pages)
    except Unguardable as error:
        synchronize(checker.device)
        if failure := check.verified(None)[1]:
            raise failure from None
        arguments.movable = False
        checker.warnings.setdefault(f"its memory accesses were not checked: under guards, {error}")


@dataclass(frozen=True)
class MemoryCheck:
    checker: Checker
    function: Function
    arguments: Arguments
    poisons: list[Poison]

    def run(self, *, pages: bool) -> None:
        """Guard bytes come first: they name the tensor of a stray write, and the worker lives on."""
        for layout in (Layout("nan"), Layout("large")):
            labels, failure = self.verified(layout)
            if failure:
                raise self._explained(failure, layout, labels)
        for label in dict.fromkeys(labels.values()) if pages else ():
            # One tensor and one side at a time, since a fault does not say where it was.
            for side in SIDES:
                self._probe_pages(label, [key for key in labels if labels[key] == label], side)

    def verified(self, layout: Layout | None) -> tuple[dict[Key, str], RowFailed | None]:
        """One call, which has no guards if there is no layout."""
        self._reset()
        before = self.arguments.snapshot()
        with self._guarded_call(layout) if layout else self._plain_call() as (result, labels):
            try:
                self.checker.verify(result, self.arguments, before)
            except RowFailed as failure:
                return labels, failure.with_traceback(None)  # Its frames hold large tensors.
        return labels, None

    def _explained(self, failure: RowFailed, layout: Layout, labels: dict[Key, str]) -> RowFailed:
        """If it is right where unwritten memory is zero, finds the part that makes it wrong."""
        if not any(self.verified(replace(layout, only=()))[1] for _ in range(2)):
            for cause, parts in _suspects(labels):
                if self.verified(replace(layout, only=parts))[1]:
                    return RowFailed("wrong", f"{cause}, and so {failure}")
            return RowFailed("wrong", f"it depends on memory that nothing wrote, and so {failure}")
        if not any(self.verified(None)[1] for _ in range(2)):
            raise Unguardable("its arguments move, and it reaches them by an address or a view from before")
        if self.poisons and not replace(self, poisons=[]).verified(None)[1]:
            cause = "it reads an argument that the reference only overwrites, which starts as poison here"
            return RowFailed("wrong", f"{cause}, and so {failure}")
        return failure

    def _probe_pages(self, label: str, keys: list[Key], side: Side) -> None:
        self._reset()
        try:
            with self._guarded_call(Layout(paged=keys, side=side)):
                pass
            release_pages()
        except Exception as error:
            try:
                torch.cuda.synchronize()
            except RuntimeError as fault:
                problem = f"it reads {SIDES[side]} {label}"
                if "misaligned" in str(fault):
                    problem = f"it needs {label} aligned to more than 16 bytes"
                advice = "if that is meant, and no stray value is used, give the suite `allow_overread=True`"
                raise self.checker.wrong(f"{problem}; {advice}", fatal=True) from error
            raise

    def _reset(self) -> None:
        self.arguments.restore()
        self.arguments.mark_changed()
        for poison in self.poisons:
            poison.apply()

    @contextmanager
    def _plain_call(self) -> Iterator[tuple[Any, dict[Key, str]]]:
        synchronize(self.checker.device)
        yield self.function(*self.arguments.for_call), {}

    @contextmanager
    def _guarded_call(self, layout: Layout) -> Iterator[tuple[Any, dict[Key, str]]]:
        """The arguments are the same objects, in guarded memory until the block ends."""
        values, guards = self.arguments.values, Guards(self.checker.device, layout)
        groups = {
            self.checker.name(position): [*tensors_in(value), *held_tensors(value)]
            for position, value in enumerate(values)
        }
        if self.arguments.for_call is not values:
            given = {address(tensor): name for name, group in groups.items() for tensor in group}
            for tensor in self.arguments.tensors():  # A view moves with the argument that it is of.
                groups.setdefault(given.get(address(tensor), PACKED), []).append(tensor)
        homes = [(tensor, tensor.data) for group in groups.values() for tensor in group]
        moved: dict[int, UntypedStorage] = {}
        try:
            try:
                for name, group in groups.items():
                    guards.adopt(name, group, moved)
                only_arguments = layout.paged and all(isinstance(key, str) for key in layout.paged)
                synchronize(self.checker.device)
                with nullcontext() if only_arguments else guards:
                    result = self.function(*self.arguments.for_call)
            except Skip:
                raise
            except Exception as error:
                raise Unguardable("it raises " + describe(error).partition("\n")[0]) from error
            synchronize(self.checker.device)
            labels = _labels(guards, result)
            for overrun in guards.overruns():
                region = overrun.region
                where = f"{SIDES[overrun.side]} {labels[region.key]}, a {region.description}"
                count = f"{overrun.elements} element{'s' * (overrun.elements > 1)}"
                raise OutOfBounds("wrong", str(self.checker.wrong(f"it writes {count} {where}")))
            yield result, labels
        finally:
            for tensor, home in homes:
                tensor.data = home


def _labels(guards: Guards, result: Any) -> dict[Key, str]:
    """What a message calls each guarded tensor."""
    returned = {address(output.tensor): output.label for output in reversed(results_of(result))}
    labels: dict[Key, str] = {}
    for region in guards.regions:
        storage = region.storage()
        if isinstance(region.key, str):
            labels[region.key] = region.key
        elif storage is not None and storage.data_ptr() in returned:
            labels[region.key] = returned[storage.data_ptr()]
        else:
            labels.setdefault(region.key, TEMPORARIES)
    return labels


def _suspects(labels: dict[Key, str]) -> Iterator[tuple[str, list[tuple[Key, Part]]]]:
    for label in list(dict.fromkeys(labels.values()))[:MAX_SUSPECTS]:
        keys = [key for key in labels if labels[key] == label]
        if isinstance(keys[0], int):
            yield f"it depends on uninitialised memory in {label}", [(key, "inside") for key in keys]
        for side, words in SIDES.items():
            yield f"it uses what it reads {words} {label}", [(key, side) for key in keys]

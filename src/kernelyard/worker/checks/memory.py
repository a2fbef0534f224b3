"""Finds accesses just outside a call's tensors, and results that depend on memory that nothing wrote."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import UntypedStorage

from kernelyard.suites.suite import Function, Skip
from kernelyard.worker.arguments import Arguments, Values, duplicate, held_tensors, tensors_in
from kernelyard.worker.blame import describe
from kernelyard.worker.checks.checker import Checker
from kernelyard.worker.checks.guards import Guards, Key, Layout, Part, Side
from kernelyard.worker.checks.outputs import results_of
from kernelyard.worker.checks.pages import release_pages
from kernelyard.worker.checks.reference import Reference
from kernelyard.worker.checks.tensors import address, synchronize
from kernelyard.worker.protocol import RowFailed

SIDES: dict[Side, str] = {"after": "past the end of", "before": "before the start of"}
TEMPORARIES = "a tensor that it allocates"
MAX_SUSPECTS = 8


class OutOfBounds(RowFailed):
    """It writes outside its tensors, so it cannot be run without guards."""


class Unguardable(Exception):
    """The call raised under guards. If a plain call does not, the guards were the cause."""


def check_memory(checker: Checker, function: Function, arguments: Arguments, *, pages: bool) -> None:
    """Calls the function under guards, with poison in the outputs that the reference overwrites."""
    arguments.refresh()
    values = arguments.values
    if checker.reference and checker.study.overwritten:
        reference = Reference(checker.reference, checker.writes(arguments))
        values = reference.poisoned(arguments.snapshot(), checker.study.overwritten)
    try:
        MemoryCheck(checker, function, arguments, values).run(pages=pages)
    except Unguardable as error:
        synchronize(checker.device)
        cause = describe(error.__cause__ or error).partition("\n")[0]
        checker.warnings.setdefault(f"its memory accesses were not checked: under guards, it raises {cause}")


@dataclass(frozen=True)
class MemoryCheck:
    checker: Checker
    function: Function
    arguments: Arguments
    values: Values
    """Every call gets a copy of these."""

    def run(self, *, pages: bool) -> None:
        """Guard bytes come first: they name the tensor of a stray write, and the worker lives on."""
        for layout in (Layout("nan"), Layout("large")):
            labels, failure = self._verified(layout)
            if failure:
                raise self._explained(failure, layout, labels)
        for label in dict.fromkeys(labels.values()) if pages else ():
            # One tensor and one side at a time, since a fault does not say where it was.
            for side in SIDES:
                self._probe_pages(label, [key for key in labels if labels[key] == label], side)

    def _verified(self, layout: Layout) -> tuple[dict[Key, str], RowFailed | None]:
        result, arguments, labels = self._call(layout)
        try:
            self.checker.verify(result, arguments, duplicate(self.values))
        except RowFailed as failure:
            return labels, failure.with_traceback(None)  # Its frames hold large tensors.
        return labels, None

    def _explained(self, failure: RowFailed, layout: Layout, labels: dict[Key, str]) -> RowFailed:
        """If it is right where unwritten memory is zero, finds the part that makes it wrong."""
        if any(self._verified(replace(layout, only=()))[1] for _ in range(2)):
            return failure
        for cause, parts in _suspects(labels):
            if self._verified(replace(layout, only=parts))[1]:
                return RowFailed("wrong", f"{cause}, and so {failure}")
        return RowFailed("wrong", f"it depends on memory that nothing wrote, and so {failure}")

    def _probe_pages(self, label: str, keys: list[Key], side: Side) -> None:
        try:
            self._call(Layout(paged=keys, side=side))
            release_pages()
        except Exception as error:
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                advice = "if that is meant, and the values go unused, give the suite `allow_overread=True`"
                raise self.checker.wrong(f"it reads {SIDES[side]} {label}; {advice}", fatal=True) from error
            raise

    def _call(self, layout: Layout) -> tuple[Any, Arguments, dict[Key, str]]:
        values, guards = duplicate(self.values), Guards(self.checker.device, layout)
        moved: dict[int, UntypedStorage] = {}
        try:
            # The old storages stay until all have moved, so that no address stands for two of them.
            groups = [[*tensors_in(value), *held_tensors(value)] for value in values]
            old = [tensor.untyped_storage() for group in groups for tensor in group if address(tensor)]
            for position, group in enumerate(groups):
                guards.adopt(self.checker.name(position), group, moved)
            del old
            arguments = self.arguments.holding(values)
            synchronize(self.checker.device)
            only_arguments = layout.paged and all(isinstance(key, str) for key in layout.paged)
            with nullcontext() if only_arguments else guards:
                result = self.function(*values)
        except Skip:
            raise
        except Exception as error:
            raise Unguardable from error
        synchronize(self.checker.device)
        labels = _labels(guards, result)
        for overrun in guards.overruns():
            region = overrun.region
            label = labels[region.key]
            where = f"{SIDES[overrun.side]} {label}, a {region.description}"
            count = f"{overrun.elements} element{'s' * (overrun.elements > 1)}"
            raise OutOfBounds("wrong", str(self.checker.wrong(f"it writes {count} {where}")))
        return result, arguments, labels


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

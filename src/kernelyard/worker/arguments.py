"""One set of a case's arguments, which can take fresh values without moving."""

import copy
import secrets
from collections.abc import Callable, Container, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from kernelyard.worker.checks.tensors import address, bits, is_ordinary, raw, same_bits, synchronize

Values = tuple[Any, ...]


def as_values(returned: Any) -> Values:
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def held_tensors(tree: Any) -> Iterator[Tensor]:
    """Those inside modules and dataclasses, which `tensors_in` does not open."""
    for leaf in tree_leaves(tree):
        if isinstance(leaf, torch.nn.Module):
            yield from (*leaf.parameters(), *leaf.buffers())
        elif is_dataclass(leaf):
            parts = [getattr(leaf, field.name, None) for field in fields(leaf)]
            yield from (*tensors_in(parts), *held_tensors(parts))


def duplicate(values: Values) -> Values:
    """A copy with the same strides and the same sharing of memory."""
    leaves, structure = tree_flatten(values)
    copied: dict[int, Any] = {}
    return tuple(tree_unflatten([_copy_of(leaf, copied) for leaf in leaves], structure))


def _copy_of(leaf: Any, copied: dict[int, Any]) -> Any:
    """Not a closure: one that calls itself is a cycle, which would keep every copy in memory."""
    if isinstance(leaf, Tensor):
        if leaf.is_conj() or leaf.is_neg():  # `deepcopy` would work the sign into the bytes.
            flip = torch.conj if leaf.is_conj() else torch._neg_view
            return flip(_copy_of(flip(leaf), copied)).requires_grad_(leaf.is_leaf and leaf.requires_grad)
        return copy.deepcopy(leaf if leaf.is_leaf else leaf.detach(), copied)
    # Or the reference would see what the call did to them, and agree with it.
    holds_values = isinstance(leaf, torch.nn.Module | numpy.ndarray) or is_dataclass(leaf)
    return copy.deepcopy(leaf, copied) if holds_values else leaf


class Saved:
    """A tensor that a call may change, and what its storage held before."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.memory = tensor, raw(tensor)
        self.original = self.memory.clone()

    def update(self) -> None:
        self.original.copy_(self.memory)

    def restore(self) -> None:
        self.memory.copy_(self.original)
        increment_version(self.tensor)


class Arguments:
    """`written` has the positions of all that a call may change, its scratch too."""

    def __init__(self, make: Callable[[], Any], written: list[int], device: torch.device) -> None:
        self._make = make
        self._device = device
        self.values = self.for_call = self.draw()
        self.moves = 0
        """How often `for_call` has been replaced, which leaves a graph with the old ones."""
        self.movable = True
        """Not once a call has been found to need its tensors where they are."""
        count = len(self.values)
        if beyond := [position for position in written if not -count <= position < count]:
            raise ValueError(f"there is no argument {beyond[0]} to write: the inputs are {count}")
        self.positions = list(dict.fromkeys(position % count for position in written))
        for value in self.written(self.values):
            if value is not None and not tensors_in(value):
                raise TypeError(f"`writes` lists a {type(value).__name__}; only tensors can be checked")
        # Autograd refuses some views once their version has changed, so only leaves are marked.
        self._marked = [t for t in tensors_in(self.values) if t.device.type == device.type and t.is_leaf]
        _start_versions_apart(self._marked)
        self._written = tensors_in(self.written(self.values))
        self._saved = list(map(Saved, self._written))

    @property
    def nbytes(self) -> int:
        storages = {address(t): t.untyped_storage().nbytes() for t in tensors_in(self.values)}
        held = (t.nbytes for t in held_tensors(self.values) if t.layout == torch.strided)
        return sum(storages.values()) + sum(held)

    def tensors(self) -> list[Tensor]:
        both = self.values if self.for_call is self.values else (self.values, self.for_call)
        return [tensor for tensor in (*tensors_in(both), *held_tensors(both)) if is_ordinary(tensor)]

    def packs_result(self, output: Tensor) -> bool:
        """Whether untimed packing has already made this."""
        return False

    def written(self, values: Values) -> list[Any]:
        return [values[position] for position in self.positions]

    def draw(self) -> Values:
        return as_values(self._make())

    def refresh(self) -> None:
        """New values in the same memory. Scalars and host tensors stay, since a graph has copied them."""
        self.refill(lambda _: True)
        self.mark_changed()

    def refill(self, chosen: Callable[[Tensor], bool]) -> None:
        """As `refresh`, but PyTorch does not learn of it."""
        for old, new in zip(tensors_in(self.values), tensors_in(self.draw()), strict=True):
            if old.shape != new.shape:
                raise ValueError(f"the inputs function gave shape {old.shape}, and then {new.shape}")
            if old.device.type == self._device.type and chosen(old):
                raw(old).copy_(raw(new))
        self.save()

    def save(self) -> None:
        for saved in self._saved:
            saved.update()

    def mark_changed(self) -> None:
        """So that a cache keyed on a tensor's `_version` misses."""
        increment_version(self._marked)

    def restore(self, only: Container[int] | None = None) -> None:
        """Undoes writes in place, which would leave the next call sorted rows, or drive it to infinity."""
        for index, saved in enumerate(self._saved):
            if only is None or index in only:
                saved.restore()

    def changed_by(self, function: Callable[..., Any], outputs: list[Tensor]) -> frozenset[int]:
        """What a call leaves changed, for `restore`. `outputs` are known to be written and never read."""
        suspects = {i: s for i, s in enumerate(self._saved) if not any(s.tensor is out for out in outputs)}
        if not suspects:
            return frozenset()
        self.restore()
        function(*self.for_call)
        synchronize(self._device)
        changed = [i for i, saved in suspects.items() if not same_bits(saved.memory, saved.original)]
        self.restore()
        return frozenset(changed)

    def snapshot(self) -> Values:
        return duplicate(self.values)

    def undeclared_write(self, snapshot: Values) -> int | None:
        """The position of an argument whose memory has changed since the snapshot, where it may not.

        That is a written one's if the change lies beside it, in a part of its storage that no argument has.
        """
        declared = list(zip(self._written, tensors_in(self.written(snapshot)), strict=True))
        blamed = None
        for position, (value, before) in enumerate(zip(self.values, snapshot, strict=True)):
            for tensor, old in zip(tensors_in(value), tensors_in(before), strict=True):
                sharing = [pair for pair in declared if address(pair[0]) == address(tensor)]
                now = raw(tensor)
                if any(written.nbytes == len(now) for written, _ in sharing):
                    continue
                now = now.clone() if sharing else now
                for written, as_it_was in sharing:
                    _view_in(now, written).copy_(bits(as_it_was))
                if not same_bits(now, raw(old)):
                    if not same_bits(_view_in(now, tensor), bits(old)):
                        return position
                    blamed = position if blamed is None or position in self.positions else blamed
        return blamed


def mark_all_changed(sets: list[Arguments]) -> None:
    increment_version([tensor for arguments in sets for tensor in arguments._marked])


def restore_all(sets: list[Arguments]) -> None:
    """As `restore` on each, in a few launches. One for each set would take longer than a graph of them."""
    if saved := [each for arguments in sets for each in arguments._saved]:
        torch._foreach_copy_([each.memory for each in saved], [each.original for each in saved])
        increment_version([each.tensor for each in saved])


def _start_versions_apart(tensors: list[Tensor]) -> None:
    """A new tensor may get a freed one's address. A cache keyed on that and `_version` must still miss."""
    counted = tuple(tensor for tensor in tensors if not tensor.is_inference())
    torch._C._autograd._unsafe_set_version_counter(counted, tuple(secrets.randbits(30) for _ in counted))


def _view_in(memory: Tensor, tensor: Tensor) -> Tensor:
    """The tensor's elements, in a copy of its storage."""
    like = bits(tensor)
    return like.new_empty(0).set_(memory.untyped_storage(), like.storage_offset(), like.shape, like.stride())

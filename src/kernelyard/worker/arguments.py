"""One set of a case's arguments, which can take fresh values without moving."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _held_tensors(tree: Any) -> Iterator[Tensor]:
    """Those inside modules and dataclasses, which `tensors_in` does not open."""
    for leaf in tree_leaves(tree):
        if isinstance(leaf, torch.nn.Module):
            yield from (*leaf.parameters(), *leaf.buffers())
        elif is_dataclass(leaf):
            parts = [getattr(leaf, field.name, None) for field in fields(leaf)]
            yield from (*tensors_in(parts), *_held_tensors(parts))


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def raw(tensor: Tensor) -> Tensor:
    """The bytes behind a tensor. A write here suits any strides, and leaves its version as it was."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


class Arguments:
    def __init__(self, make: Callable[[], Any], written: list[int], device: torch.device) -> None:
        self._make = make
        self._written = written
        self._device = device
        self.values = self._draw()
        for value in self.written(self.values):
            if value is not None and not tensors_in(value):
                raise TypeError(f"`writes` lists a {type(value).__name__}; only tensors can be checked")
        self._targets = [raw(tensor) for tensor in tensors_in(self.written(self.values))]
        self._originals = [target.clone() for target in self._targets]

    @property
    def nbytes(self) -> int:
        storages = {address(t): t.untyped_storage().nbytes() for t in tensors_in(self.values)}
        held = (t.nbytes for t in _held_tensors(self.values) if t.layout == torch.strided)
        return sum(storages.values()) + sum(held)

    def written(self, values: tuple[Any, ...]) -> list[Any]:
        return [values[position] for position in self._written]

    def refresh(self) -> None:
        """New values in the same memory. Scalars and host tensors stay, since a graph has copied them."""
        for old, new in zip(tensors_in(self.values), tensors_in(self._draw()), strict=True):
            if old.shape != new.shape:
                raise ValueError(f"the inputs function gave shape {old.shape}, and then {new.shape}")
            if old.device.type == self._device.type:
                raw(old).copy_(raw(new))
        for original, target in zip(self._originals, self._targets, strict=True):
            original.copy_(target)

    def restore(self) -> None:
        """Undoes writes in place, which repeated calls would drive to infinity or zero."""
        for original, target in zip(self._originals, self._targets, strict=True):
            target.copy_(original)

    def snapshot(self) -> tuple[Any, ...]:
        """A copy with the same strides and the same sharing of memory."""
        leaves, structure = tree_flatten(self.values)
        copied: dict[int, Any] = {}

        def copy_of(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return copy.deepcopy(leaf if leaf.is_leaf else leaf.detach(), copied)
            # Or the reference would see what the call did to them, and agree with it.
            holds_values = isinstance(leaf, torch.nn.Module | numpy.ndarray) or is_dataclass(leaf)
            return copy.deepcopy(leaf, copied) if holds_values else leaf

        return tuple(tree_unflatten(map(copy_of, leaves), structure))

    def undeclared_write(self, snapshot: tuple[Any, ...]) -> int | None:
        """The position of an argument that is only to be read, but has changed since the snapshot."""
        may_change = {target.data_ptr() for target in self._targets}
        for position, (value, before) in enumerate(zip(self.values, snapshot, strict=True)):
            for tensor, old in zip(tensors_in(value), tensors_in(before), strict=True):
                if address(tensor) not in may_change and not torch.equal(raw(tensor), raw(old)):
                    return position
        return None

    def _draw(self) -> tuple[Any, ...]:
        values = self._make()
        return tuple(values) if isinstance(values, tuple | list) else (values,)

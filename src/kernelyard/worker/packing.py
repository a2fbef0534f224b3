"""Arguments for an implementation with a `prepare` function, which packs them outside the timed call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from kernelyard.suites.suite import Function
from kernelyard.worker.arguments import Arguments, Saved, Values, as_values, tensors_in
from kernelyard.worker.checks.tensors import address, bits, is_ordinary, raw, same_bits

CONSTANTS = bool | int | float | str | torch.dtype | torch.device | None


def packed(prepare: Function, values: Values) -> Values:
    return as_values(prepare(*values))


class PackedArguments(Arguments):
    """The reference still takes `values`. The call may write in the tensors that `prepare` makes."""

    def __init__(
        self, make: Callable[[], Any], written: list[int], device: torch.device, prepare: Function
    ) -> None:
        super().__init__(make, written, device)
        self._prepare = prepare
        before = self.snapshot()
        self._take(packed(prepare, self.values))
        if (position := self.undeclared_write(before)) is not None:
            raise ValueError(f"`prepare` changed argument {position}; it must return a new tensor for it")

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(len(saved.memory) for saved in self._made)

    def refill(self, chosen: Callable[[Tensor], bool]) -> None:
        super().refill(chosen)
        repacked = packed(self._prepare, self.values)
        if not self._fits(repacked):
            self.moves += 1
            return self._take(repacked)
        for saved, new in zip(self._made, self._made_in(repacked), strict=True):
            saved.memory.copy_(raw(new))
            saved.update()

    def packs_result(self, output: Tensor) -> bool:
        of_its_size = [saved.original for saved in self._made if len(saved.original) == output.nbytes]
        if not of_its_size:
            return False
        content = bits(output).contiguous().flatten().view(torch.uint8)
        return bool(content.any()) and any(same_bits(made, content) for made in of_its_size)

    def _take(self, for_call: Values) -> None:
        self.for_call = for_call
        self._made = [Saved(tensor) for tensor in self._made_in(for_call)]
        self._saved = [*self._saved[: len(self._written)], *self._made]

    def _made_in(self, for_call: Values) -> list[Tensor]:
        """Its tensors that are not arguments or views of them."""
        given = set(map(address, tensors_in(self.values)))
        return [
            tensor for tensor in tensors_in(for_call) if is_ordinary(tensor) and address(tensor) not in given
        ]

    def _fits(self, for_call: Values) -> bool:
        """Whether it can be copied into the memory that a graph already knows."""
        (olds, old_structure), (news, new_structure) = tree_flatten(self.for_call), tree_flatten(for_call)
        given = set(map(address, tensors_in(self.values)))

        def place(tensor: Tensor) -> tuple[object, ...]:
            storage = address(tensor) if address(tensor) in given else tensor.untyped_storage().nbytes()
            return storage, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()

        def fits(old: Any, new: Any) -> bool:
            if is_ordinary(old) and is_ordinary(new):
                # A graph has copied a host tensor's values.
                return place(old) == place(new) and (old is new or old.device.type == self._device.type)
            if isinstance(old, CONSTANTS) and isinstance(new, CONSTANTS):
                return old == new
            return old is new and any(old is value for value in tree_flatten(self.values)[0])

        return old_structure == new_structure and all(map(fits, olds, news))

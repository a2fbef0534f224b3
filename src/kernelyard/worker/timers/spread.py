"""Gives the calls of a `hot` graph the same tiny inputs in many places.

So little lies in one part of the cache, near the kernel or far from it, and one place would give either time.
"""

import itertools
from dataclasses import dataclass, field

from torch import Tensor

from kernelyard.suites.suite import Function
from kernelyard.worker.arguments import Arguments, tensors_in
from kernelyard.worker.checks.guards import aligned
from kernelyard.worker.checks.tensors import address, is_ordinary, raw
from kernelyard.worker.weights import Rotating, storage_bytes

TINY_BYTES = 8 << 10


@dataclass(frozen=True)
class Spread:
    """Only the memory moves. A call gets the same objects and values, which may index a large table."""

    inputs: list[Tensor] = field(default_factory=list)
    copies: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """The bytes of each of their storages, and those bytes again in a row for each place."""
    places: list[tuple[Tensor, ...]] = field(default_factory=list)

    @classmethod
    def of(cls, arguments: Arguments, device_type: str, count: int) -> "Spread":
        written = set(map(address, tensors_in(arguments.written(arguments.values))))
        inputs = [
            tensor
            for tensor in tensors_in(arguments.values)
            if is_ordinary(tensor) and tensor.device.type == device_type
            if address(tensor) and address(tensor) not in written
        ]
        if not (arguments.movable and 0 < storage_bytes(inputs) <= TINY_BYTES):
            return cls()
        homes = {address(tensor): raw(tensor) for tensor in inputs}.values()
        copies = [(home, home.new_empty(count, aligned(len(home)))[:, : len(home)]) for home in homes]
        return cls(inputs, copies, [_in_row(row, inputs, copies) for row in range(count)])

    def update(self) -> None:
        """After the inputs have taken new values."""
        for home, rows in self.copies:
            rows.copy_(home)

    def rotating(self, function: Function) -> Function:
        return Rotating(function, self.inputs, itertools.cycle(self.places)) if self.places else function


def _in_row(row: int, inputs: list[Tensor], copies: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, ...]:
    storages = {}
    for home, rows in copies:
        start = row * rows.stride(0)
        storages[address(home)] = rows.untyped_storage()[start : start + len(home)]
    return tuple(t.data.set_(storages[address(t)], t.storage_offset(), t.shape, t.stride()) for t in inputs)

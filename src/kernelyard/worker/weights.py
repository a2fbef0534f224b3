"""Gives each call in a `cold` graph its own copy of the weights that an implementation holds."""

import gc
import itertools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from kernelyard.suites.suite import Function, Suite
from kernelyard.worker.arguments import Arguments, duplicate, held_tensors, tensors_in
from kernelyard.worker.checks.tensors import address, is_ordinary, same_bits, synchronize

# After this many caches' worth of other weights, nothing is left of the first.
CACHES_BETWEEN_USES = 4
MAX_OBJECTS = 10_000


def held_by(root: object, device: torch.device) -> list[Tensor]:
    """The tensors on the device that it reaches through modules, closures, globals and attributes."""
    seen: dict[int, Any] = {}
    waiting: deque[Any] = deque([root])
    while waiting and len(seen) < MAX_OBJECTS:
        if id(holder := waiting.popleft()) not in seen:
            seen[id(holder)] = holder
            waiting += _parts(holder)
    return [each for each in seen.values() if is_ordinary(each) and each.device.type == device.type]


def _parts(holder: Any) -> list[Any]:
    kind = type(holder)  # Not `isinstance`, which a proxy may answer by running code.
    if issubclass(kind, Tensor | ModuleType | type | Suite) or (kind is dict and "__builtins__" in holder):
        return []
    if issubclass(kind, torch.nn.Module):
        attributes = (value for module in holder.modules() for value in vars(module).values())
        return [*held_tensors(holder), *tensors_in(list(attributes))]
    named = holder.__code__.co_names if kind is FunctionType else ()
    used_globals = [holder.__globals__[name] for name in named if name in holder.__globals__]
    return [part for part in (*used_globals, *gc.get_referents(holder)) if gc.is_tracked(part)]


def storage_bytes(tensors: list[Tensor]) -> int:
    return sum({address(tensor): tensor.untyped_storage().nbytes() for tensor in tensors}.values())


def with_cold_weights(
    function: Function, sets: list[Arguments], device: torch.device, cache_bytes: int
) -> Function:
    """The same function, unless it reads tensors of its own that would stay in the cache between calls."""
    enough = CACHES_BETWEEN_USES * cache_bytes
    held = [tensor for tensor in held_by(function, device) if 0 < storage_bytes([tensor]) < enough]
    if held:
        given = {address(tensor) for arguments in sets for tensor in arguments.tensors()}
        held = [tensor for tensor in held if address(tensor) not in given]
    if not 0 < storage_bytes(held) < enough or not (weights := _only_read(held, function, sets[0], device)):
        return function
    count = min(len(sets), math.ceil(enough / storage_bytes(weights)))
    copies = [duplicate(tuple(weight.data for weight in weights)) for _ in range(count)]
    rotating = Rotating(function, weights, itertools.cycle(copies))
    for _ in copies:  # Whatever it works out from a weight's address is made now, not inside a graph.
        sets[0].restore()
        rotating(*sets[0].for_call)
    return rotating


def _only_read(
    held: list[Tensor], function: Function, arguments: Arguments, device: torch.device
) -> list[Tensor]:
    """A workspace is left as it is."""
    before = duplicate(tuple(tensor.data for tensor in held))
    arguments.refresh()
    function(*arguments.for_call)
    synchronize(device)
    written = {address(now) for now, old in zip(held, before, strict=True) if not same_bits(now, old)}
    return [tensor for tensor in held if address(tensor) not in written]


@dataclass
class Rotating:
    """Each call finds the tensors in the next of their copies."""

    function: Function
    tensors: list[Tensor]
    copies: Iterator[tuple[Tensor, ...]]

    def __call__(self, *values: Any) -> Any:
        homes = [tensor.data for tensor in self.tensors]
        self._point_at(next(self.copies))
        try:
            return self.function(*values)
        finally:
            self._point_at(tuple(homes))

    def _point_at(self, places: tuple[Tensor, ...]) -> None:
        for tensor, place in zip(self.tensors, places, strict=True):
            tensor.data = place

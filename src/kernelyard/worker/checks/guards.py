"""For one call, moves its arguments and all that it allocates to memory with guards on both sides.

Allocations are caught in PyTorch's dispatcher, which C++ extensions go through too. So the allocator, and
with it the memory that is timed, stays as it is, and one mechanism serves both vendors and the CPU.
"""

import re
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, Literal

import torch
from torch import Tensor, UntypedStorage
from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import TorchDispatchMode

from kernelyard.worker.arguments import tensors_in
from kernelyard.worker.checks.pages import isolated_bytes
from kernelyard.worker.checks.tensors import INTEGERS, address, is_ordinary, raw, synchronize

Key = str | int
"""An argument's name, or an allocation's number within the call."""
Side = Literal["before", "after"]
Part = Side | Literal["inside"]

LEAST_GUARD_BYTES, MOST_GUARD_BYTES = 64 << 10, 1 << 20
ALLOCATOR_ALIGNMENT = 512
# What vector loads need, and what Triton specialises on.
PAGED_ALIGNMENT = 16
# A loop in Python can allocate without end. The results of PyTorch's own operators matter least.
MAX_FILLED, MAX_ALLOCATIONS = 128, 2048
BUFFER = re.compile("zeros|ones|full|clone")
LARGE_BYTE = 0x47


@dataclass(frozen=True)
class Layout:
    filling: Literal["nan", "large"] = "nan"
    """What guards and unwritten memory hold. A maximum drops NaN, and -1 can be a right integer."""
    only: Collection[tuple[Key, Part]] | None = None
    """The parts that hold it, if not all. The others hold zeros, as fresh memory so often does."""
    paged: Collection[Key] = ()
    """If there are any, only these tensors move, each to where its `side` touches an unmapped page."""
    side: Side = "after"


@dataclass
class Region:
    key: Key
    description: str
    itemsize: int
    storage: "weakref.ref[UntypedStorage]"
    guards: dict[Side, tuple[Tensor, Tensor]]
    """Each guard, with a copy of what it should hold. Emptied once the tensor is gone."""


@dataclass(frozen=True)
class Overrun:
    region: Region
    side: Side
    elements: int
    """How many it changed."""


class Guards(TorchDispatchMode):
    """As a context, it guards what is allocated inside."""

    supports_higher_order_operators = True

    def __init__(self, device: torch.device, layout: Layout) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.regions: list[Region] = []
        self._device = device
        self._layout = layout
        self._allocations = 0
        self._overruns: list[Overrun] = []

    def adopt(
        self, key: Key, tensors: list[Tensor], moved: dict[int, UntypedStorage], blank: bool = False
    ) -> None:
        """Moves the tensors in place. Those that shared a storage, here or in `moved`, still do."""
        if self._layout.paged and key not in self._layout.paged:
            return
        for tensor in tensors:
            if self._movable(tensor) and address(tensor) not in {new.data_ptr() for new in moved.values()}:
                if address(tensor) not in moved:
                    moved[address(tensor)] = self._guarded_copy(key, tensor, blank)
                storage = moved[address(tensor)]
                view = (storage, tensor.storage_offset(), tensor.shape, tensor.stride())
                if isinstance(key, str):  # An argument keeps its place in autograd.
                    tensor.data = tensor.data.set_(*view)
                else:
                    with torch.no_grad():
                        tensor.set_(*view)

    def overruns(self) -> list[Overrun]:
        self._inspect([region for region in self.regions if region.guards])
        return self._overruns

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = tensors_in((args, kwargs))
        if not isinstance(func, torch._ops.OpOverload) or types:
            return func(*args, **kwargs)
        if func.namespace != "aten":
            if not inputs:
                return func(*args, **kwargs)
            with self:  # An extension's operator allocates its results inside.
                keys = reduce(or_, map(torch._C._dispatch_keys, inputs))
                return func.redispatch(keys & _BELOW_PYTHON, *args, **kwargs)
        if func.overloadpacket is torch.ops.aten.set_:  # It allocates nothing: its storage is another's.
            return func(*args, **kwargs)
        taken = {address(tensor) for tensor in inputs if self._movable(tensor)}
        result = func(*args, **kwargs)
        blank = "empty" in func.__name__ or (func.__name__.startswith("resize") and not taken)
        buffer = blank or BUFFER.search(func.__name__)
        if self._allocations < (MAX_ALLOCATIONS if buffer else MAX_FILLED) and not self._capturing():
            moved: dict[int, UntypedStorage] = {}
            for tensor in [t for t in tensors_in(result) if self._movable(t) and address(t) not in taken]:
                self.adopt(self._allocations, [tensor], moved, blank)
                self._allocations += 1
        return result

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Else torch.compile would fall back to eager code here.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch's way imports dynamo, which takes seconds. See the end of this file.

    def _capturing(self) -> bool:
        return self._device.type != "cpu" and torch.cuda.is_current_stream_capturing()

    def _movable(self, tensor: Tensor) -> bool:
        on_device = is_ordinary(tensor) and tensor.device.type == self._device.type
        return on_device and not tensor._is_zerotensor() and bool(address(tensor))

    def _guarded_copy(self, key: Key, tensor: Tensor, blank: bool) -> UntypedStorage:
        gone = [region for region in self.regions if region.guards and not region.storage()]
        freed = {
            len(region.guards["before"][0].untyped_storage()): region.guards["before"][0] for region in gone
        }
        self._inspect(gone)
        size = tensor.untyped_storage().nbytes()
        if self._layout.paged:
            memory = isolated_bytes(size)
            start = (len(memory) - size) // PAGED_ALIGNMENT * PAGED_ALIGNMENT * (self._layout.side == "after")
        else:
            start = aligned(min(max(size, LEAST_GUARD_BYTES), MOST_GUARD_BYTES))
            total = 2 * start + aligned(size)
            # A loop's temporaries reuse their memory, as they do unguarded.
            memory = raw(freed[total]) if total in freed else tensor.new_empty(total, dtype=torch.uint8)
        parts: dict[Part, Tensor] = {"before": memory[:start], "inside": memory[start : start + size]}
        parts["after"] = memory[start + size :]
        for part, piece in parts.items():
            if part == "inside" and not blank:
                piece.copy_(raw(tensor))
            else:
                self._fill(piece, key, part, tensor.dtype)
        guards = {side: (parts[side], parts[side].clone()) for side in _SIDES}
        storage: UntypedStorage = memory.untyped_storage()[start : start + size]
        description = f"{str(tensor.dtype).removeprefix('torch.')} tensor of shape {list(tensor.shape)}"
        self.regions.append(Region(key, description, tensor.element_size(), weakref.ref(storage), guards))
        synchronize(self._device)  # The call may use it on another stream.
        return storage

    def _fill(self, piece: Tensor, key: Key, part: Part, dtype: torch.dtype) -> None:
        # Each guard has a value of its own, or a copy from one guard to the next would go unseen.
        own = 0 if part == "inside" else 1 + len(self.regions) % 31
        if self._layout.only is not None and (key, part) not in self._layout.only:
            piece.zero_()
        elif self._layout.filling == "large":
            piece.fill_(LARGE_BYTE + own)
        elif own and dtype.is_floating_point and dtype.itemsize > 1 and len(piece) % dtype.itemsize == 0:
            # A signalling NaN, whose bits change even if a kernel only adds to it.
            integer = INTEGERS[dtype.itemsize]
            infinity = torch.tensor(torch.inf, dtype=dtype, device="cpu").view(integer).item()
            piece.view(integer).fill_(infinity + own)
        else:
            piece.fill_(0xFF)

    def _inspect(self, regions: list[Region]) -> None:
        if regions:
            synchronize(self._device)
        for region in regions:
            for side, (guard, expected) in region.guards.items():
                if not torch.equal(guard, expected):
                    changed = (guard != expected).nonzero() // region.itemsize
                    self._overruns.append(Overrun(region, side, len(changed.unique())))
            region.guards = {}


def aligned(size: int) -> int:
    return -(-size // ALLOCATOR_ALIGNMENT) * ALLOCATOR_ALIGNMENT


_SIDES: tuple[Side, ...] = ("before", "after")
_BELOW_PYTHON = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)

# Inside a compiled function, dynamo would trace this code as if it were the user's.
eval_frame.set_code_exec_strategy(
    Guards.__torch_dispatch__.__code__,
    eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP),
)

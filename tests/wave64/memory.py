"""Global memory and LDS. Both take an array of addresses, and move a row of bytes for each."""

from dataclasses import dataclass

import numpy as np
import torch

from tests.wave64 import Fault

POISON = 0x7FF57FF5  # NaN as a float32, and in each half as a bfloat16 or a float16.


def poison_bytes(count):
    return np.full(-(-count // 4), POISON, np.uint32).view(np.uint8)[:count]


@dataclass(frozen=True)
class Buffer:
    address: int
    span: slice
    like: torch.Tensor


class Memory:
    """An address space that holds tensors' rows and nothing else, so that a huge tensor can be sparse."""

    def __init__(self):
        self.bytes = np.empty(0, np.uint8)
        self.writable = np.empty(0, bool)
        self.written = np.empty(0, bool)
        # Each row's first address, the address past it, and its place in `bytes`. None is at address 0.
        self.rows = np.zeros((3, 1), np.int64)
        self.buffers = 0

    def place(self, tensor, *, writable=False, row_stride=None, offset=0, first_row=0):
        """Copies a tensor in, as the rows from `first_row` on. Strides and offsets count elements."""
        self.buffers += 1
        # Just under a multiple of 2^32, so that address arithmetic must carry.
        address = (self.buffers << 40) - 256 + offset * tensor.element_size()
        data = tensor.contiguous().view(torch.uint8).numpy()
        length = data.shape[-1]
        stride = length if row_stride is None else row_stride * tensor.element_size()
        index = np.arange(data.size // length)
        starts = address + (first_row + index) * stride
        span = slice(self.bytes.size, self.bytes.size + data.size)
        self.rows = np.hstack([self.rows, [starts, starts + length, span.start + index * length]])
        self.bytes = np.append(self.bytes, data)
        self.writable = np.append(self.writable, np.full(data.size, writable))
        self.written = np.append(self.written, np.full(data.size, False))
        return Buffer(address, span, tensor)

    def output(self, shape, dtype, first_row=0):
        poisoned = torch.full(shape, torch.nan).to(dtype)
        return self.place(poisoned, writable=True, first_row=first_row)

    def fetch(self, buffer, *, all_written=True):
        if all_written and (missed := np.count_nonzero(~self.written[buffer.span])):
            raise Fault(f"{missed} bytes of an output were never written")
        return torch.tensor(self.bytes[buffer.span]).view(buffer.like.dtype).view(buffer.like.shape)

    def load(self, addresses, size):
        return self.bytes[self._locate(addresses, size)]

    def store(self, addresses, data):
        index = self._locate(addresses, data.shape[1])
        if not self.writable[index].all():
            raise Fault("a store to an input")
        self.bytes[index] = data
        self.written[index] = True

    def _locate(self, addresses, size):
        each = addresses.astype(np.int64)[:, None] + np.arange(size)
        start, end, place = self.rows[:, np.searchsorted(self.rows[0], each, "right") - 1]
        if (outside := (each < start) | (each >= end)).any():
            raise Fault(f"address {each[outside][0]:#x} is outside every tensor")
        return place + each - start


class Lds:
    """Every workgroup's local memory. `waves` says which wave makes each access."""

    def __init__(self, groups, waves_per_group, size):
        self.size, self.waves_per_group = size, waves_per_group
        self.bytes = np.tile(poison_bytes(size), groups)
        # For each byte, a bit for each wave that has touched it since the last barrier.
        self.readers, self.writers = np.zeros((2, groups * size), np.uint32)

    def barrier(self):
        self.readers[:] = self.writers[:] = 0

    def load(self, waves, addresses, size):
        return self.bytes[self._touch(waves, addresses, size, self.readers, self.writers)]

    def store(self, waves, addresses, data):
        self.bytes[self._touch(waves, addresses, data.shape[1], self.writers, self.readers)] = data

    def _touch(self, waves, addresses, size, record, rivals):
        each = addresses.astype(np.int64)[:, None] + np.arange(size)
        if (each >= self.size).any():
            raise Fault(f"address {each.max()} is outside LDS, which has {self.size} bytes")
        group, wave = np.divmod(waves[:, None], self.waves_per_group)
        index, bit = group * self.size + each, (1 << wave).astype(np.uint32)
        if (rivals[index] & ~bit).any():
            raise Fault("one wave reads LDS that another writes, with no barrier between")
        np.bitwise_or.at(record, index, bit)
        return index

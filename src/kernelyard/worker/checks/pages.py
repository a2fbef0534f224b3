"""NVIDIA GPU memory with unmapped addresses on both sides, so that any access beside it faults."""

import weakref
from ctypes import byref, c_int, c_size_t, c_uint64
from functools import cache

import torch
from torch import Tensor

from kernelyard.worker.driver import call_driver

# The driver's structures for plain device memory on the worker's only GPU, and for reading and writing it.
PROPERTIES = (c_int * 8)(1, 0, 1, 0)
ACCESS = (c_int * 3)(1, 0, 3)
NO_FLAGS = c_uint64(0)

_unused: list[tuple[int, int]] = []


class _Mapping:
    def __init__(self, start: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (start, False),
            "version": 2,
        }


def isolated_bytes(at_least: int) -> Tensor:
    """A whole number of pages. Once no tensor uses them, `release_pages` gives them back."""
    release_pages()
    page = _page_bytes()
    size = -(-at_least // page) * page
    if size > torch.cuda.mem_get_info()[0] / 2:
        torch.cuda.empty_cache()
    reserved, handle = c_uint64(), c_uint64()
    call_driver("cuMemCreate", byref(handle), c_size_t(size), PROPERTIES, NO_FLAGS)
    try:
        call_driver(
            "cuMemAddressReserve", byref(reserved), c_size_t(size + 2 * page), c_size_t(0), NO_FLAGS, NO_FLAGS
        )
        start = reserved.value + page
        call_driver("cuMemMap", c_uint64(start), c_size_t(size), c_size_t(0), handle, NO_FLAGS)
    finally:
        call_driver("cuMemRelease", handle)  # The mapping keeps the memory.
    call_driver("cuMemSetAccess", c_uint64(start), c_size_t(size), ACCESS, c_size_t(1))
    mapping = _Mapping(start, size)
    weakref.finalize(mapping, _unused.append, (start, size))
    return torch.as_tensor(mapping, device="cuda")


def release_pages() -> None:
    torch.cuda.synchronize()
    while _unused:
        (start, size), page = _unused.pop(), _page_bytes()
        call_driver("cuMemUnmap", c_uint64(start), c_size_t(size))
        call_driver("cuMemAddressFree", c_uint64(start - page), c_size_t(size + 2 * page))


@cache
def _page_bytes() -> int:
    page = c_size_t()
    call_driver("cuMemGetAllocationGranularity", byref(page), PROPERTIES, c_int(0))
    return page.value

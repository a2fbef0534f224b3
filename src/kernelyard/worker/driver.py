"""NVIDIA's driver, for the few things that PyTorch does not offer. Calls act on PyTorch's context."""

import ctypes
from functools import cache


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call_driver(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"the driver's {name} failed with error {status}")

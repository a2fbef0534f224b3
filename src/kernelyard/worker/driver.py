"""NVIDIA's driver or HIP's runtime, for what PyTorch does not offer. Calls act on PyTorch's context."""

import ctypes
from functools import cache

import torch


@cache
def driver() -> ctypes.CDLL:
    # A node may have several HIP runtimes. PyTorch's own library leads to the one that it uses.
    return ctypes.CDLL("libtorch_hip.so" if torch.version.hip else "libcuda.so.1")


def call_driver(name: str, *arguments: object) -> None:
    if status := getattr(driver(), name)(*arguments):
        raise RuntimeError(f"the driver's {name} failed with error {status}")

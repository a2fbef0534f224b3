"""The share of L2 in which NVIDIA's GPUs keep the lines that a kernel marks, whatever else is read."""

from ctypes import byref, c_int, c_size_t
from functools import cache

import torch

from kernelyard.worker.driver import call_driver, driver

MAX_SHARE_ATTRIBUTE = 108
SHARE_LIMIT = 6


@cache
def lines_can_persist() -> bool:
    if torch.version.hip:
        return False
    most = c_int()
    call_driver("cuDeviceGetAttribute", byref(most), MAX_SHARE_ATTRIBUTE, 0)
    return most.value > 0


def persisting_share() -> int:
    nbytes = c_size_t()
    call_driver("cuCtxGetLimit", byref(nbytes), SHARE_LIMIT)
    return nbytes.value


def set_persisting_share(nbytes: int) -> None:
    call_driver("cuCtxSetLimit", SHARE_LIMIT, c_size_t(nbytes))


def restore_persisting_share(nbytes: int) -> None:
    try:
        set_persisting_share(nbytes)
    except RuntimeError:
        # After a fault the driver refuses every call. That must not replace the row's own failure.
        # Without one, other rows would be timed with this row's share.
        if driver().cuCtxSynchronize() == 0:
            raise


def release_persisting_lines() -> None:
    """Makes them ordinary lines, which a flush evicts."""
    if lines_can_persist():
        torch.cuda.synchronize()  # The driver acts at once, not in a stream's order.
        call_driver("cuCtxResetPersistingL2Cache")

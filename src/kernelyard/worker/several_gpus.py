"""Opens the GPUs of a job that has more than one."""

from collections.abc import Callable

import torch

from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind
from kernelyard.worker.blame import describe
from kernelyard.worker.gpu import is_same_uuid


def open_all(_send_event: Callable[[object], None], vendor: str, uuids: list[str]) -> None:
    """Confirms that each can be used, and that they are all that is in sight, in the lease's order."""
    if not (torch.version.hip if vendor == "rocm" else torch.version.cuda):
        raise JobStopped(ErrorKind.SERVICE, f"PyTorch {torch.__version__} was built without {vendor}")
    seen = []
    try:
        for index in range(torch.cuda.device_count()):
            torch.cuda.synchronize(index)
            seen.append(str(torch.cuda.get_device_properties(index).uuid))
    except RuntimeError as error:
        raise JobStopped(ErrorKind.DEVICE, f"a GPU cannot be opened: {describe(error)}") from error
    if len(seen) != len(uuids) or not all(map(is_same_uuid, seen, uuids)):
        raise JobStopped(ErrorKind.SERVICE, f"the worker sees the GPUs {seen}, in place of {uuids}")

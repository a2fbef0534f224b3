"""Which kernel drivers this machine has, for `kernelyard doctor`. It needs neither amdsmi nor permissions."""

from dataclasses import dataclass
from pathlib import Path

import pynvml

from kernelyard.errors import DeviceError
from kernelyard.gpus import kfd
from kernelyard.gpus.deadline import Deadline
from kernelyard.gpus.inventory import LISTING_LIMIT_S

NVIDIA_FILES = (Path("/dev/nvidiactl"), Path("/dev/nvidia-uvm"))


@dataclass(frozen=True)
class Driver:
    facts: list[str]
    files: list[Path]
    """The device files that a worker must be able to open."""


def find_drivers() -> list[Driver]:
    """Raises DeviceError if NVIDIA's is there, but broken."""
    nvidia = Deadline("NVIDIA's driver", LISTING_LIMIT_S).call(_nvidia)
    return [driver for driver in (nvidia, _amd()) if driver]


def _nvidia() -> Driver | None:
    try:
        pynvml.nvmlInit()
        fact = f"NVIDIA {pynvml.nvmlSystemGetDriverVersion()}, GPUs: {pynvml.nvmlDeviceGetCount()}"
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return None
    except pynvml.NVMLError as error:
        raise DeviceError(f"NVML does not start: {error}") from error
    return Driver([fact], [file for file in NVIDIA_FILES if file.exists()])


def _amd() -> Driver | None:
    nodes = kfd.gpu_nodes()
    if not (nodes and kfd.DEVICE.exists()):
        return None
    facts = [
        f"KFD node {node.number}: {node.arch}, unique_id {node.unique_id:016x}, {node.render_node}"
        + (", integrated" if node.integrated else "")
        + (", drives a display" if node.drives_a_display() else "")
        for node in filter(None, nodes)
    ]
    if withheld := nodes.count(None):
        facts.append(f"KFD nodes that this container or batch job was not given: {withheld}")
    files = [node.render_node for node in filter(None, nodes) if node.render_node.exists()]
    return Driver(facts, [kfd.DEVICE, *files])

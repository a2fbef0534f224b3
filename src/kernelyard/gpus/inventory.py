"""This machine's devices, and how a job names and sees one."""

import logging
import os
import platform
from collections import defaultdict

from kernelyard.errors import Refused
from kernelyard.gpus import kfd
from kernelyard.gpus.amd import AmdSmi
from kernelyard.gpus.deadline import Deadline
from kernelyard.gpus.nvidia import Nvml
from kernelyard.gpus.vendor import Clocks, Usage, Vendor
from kernelyard.schema import Device

log = logging.getLogger(__name__)

VISIBILITY_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
# Far more than a well driver takes, even one that must first wake each GPU.
LISTING_LIMIT_S, QUERY_LIMIT_S = 120, 30


class Inventory:
    def __init__(self) -> None:
        """Raises DeviceError, as its methods do, if a driver fails or hangs."""
        nvidia = Nvml()
        self.gpus = Deadline("NVIDIA's driver", LISTING_LIMIT_S).call(nvidia.devices)
        amd = AmdSmi(beside_a_card=bool(self.gpus))
        self.gpus += Deadline("AMD's driver", LISTING_LIMIT_S).call(amd.devices)
        if not self.gpus:
            _warn_of_unmatched_names()
        self._vendors: dict[str, Vendor] = {"cuda": nvidia, "rocm": amd}
        self._deadlines: dict[str, Deadline] = defaultdict(
            lambda: Deadline("the GPU's driver", QUERY_LIMIT_S)
        )
        cpu = Device(uuid="cpu", name=f"{platform.machine()} CPU", vendor="cpu", arch="cpu")
        self.devices = [*self.gpus, cpu]

    def usage(self, gpu: Device) -> Usage:
        return self._deadlines[gpu.uuid].call(lambda: self._vendors[gpu.vendor].usage(gpu))

    def clocks(self, gpu: Device) -> Clocks:
        return self._deadlines[gpu.uuid].call(lambda: self._vendors[gpu.vendor].clocks(gpu))


def match(selector: str, devices: list[Device]) -> list[Device]:
    """The devices that a request's `device` allows. Raises Refused if there is none."""
    wanted = selector.strip().lower()
    if wanted == "auto":
        found = [device for device in devices if device.vendor != "cpu"] or devices
    else:
        found = [device for device in devices if wanted in map(str.lower, _names(device))]
    if not found:
        valid = dict.fromkeys(["auto", *(name for device in devices for name in _names(device))])
        raise Refused(f"no device matches {selector!r}; valid: {', '.join(valid)}")
    return found


def groups_of(count: int, devices: list[Device]) -> list[list[Device]]:
    """One node's devices by architecture, since a job has one build. Groups of under `count` are left out."""
    groups = defaultdict(list)
    for device in devices:
        groups[device.arch].append(device)
    return [group for group in groups.values() if len(group) >= count]


def require_enough(count: int, selector: str, nodes: list[list[Device]]) -> None:
    """Raises Refused unless one node has that many matching GPUs of one architecture."""
    wanted = [d for d in match(selector, [d for node in nodes for d in node]) if d.vendor != "cpu"]
    groups = [group for node in nodes for group in groups_of(1, [d for d in node if d in wanted])]
    if count > max(1, most := max(map(len, groups), default=0)):
        has = f"more than {most} of one architecture that match" if most else "a GPU that matches"
        raise Refused(f"gpus is {count}, but no node has {has} {selector!r}")


def pinning(device: Device | None, *others: Device) -> dict[str, str]:
    """Variables that show a process these GPUs alone, or none.

    Drop the inherited VISIBILITY_VARIABLES first: HIP's own would index what ROCR's leaves.
    """
    if device is None or device.vendor == "cpu":
        # ROCm's PyTorch counts an empty ROCR_VISIBLE_DEVICES as one GPU, unless HIP's is set too.
        vendors = ["CUDA", "ROCR", "HIP"] if kfd.DEVICE.exists() else ["CUDA", "ROCR"]
        return {f"{vendor}_VISIBLE_DEVICES": "" for vendor in vendors}
    uuids = ",".join(gpu.uuid for gpu in (device, *others))
    return {"CUDA_VISIBLE_DEVICES" if device.vendor == "cuda" else "ROCR_VISIBLE_DEVICES": uuids}


def _warn_of_unmatched_names() -> None:
    named = {name: os.environ[name].strip() for name in VISIBILITY_VARIABLES if name in os.environ}
    if named and not {"", "-1"} & set(named.values()):  # Those two hide every GPU on purpose.
        settings = " ".join(f"{name}={value}" for name, value in named.items())
        log.warning("No GPU matches %s, so there is only the CPU.", settings)


def _names(device: Device) -> tuple[str, ...]:
    return device.vendor, device.arch, device.uuid

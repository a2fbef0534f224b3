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


def pinning(device: Device | None) -> dict[str, str]:
    """Variables that show a process this GPU alone, or none.

    Drop the inherited VISIBILITY_VARIABLES first: HIP's own would index what ROCR's leaves.
    """
    if device is None or device.vendor == "cpu":
        # ROCm's PyTorch counts an empty ROCR_VISIBLE_DEVICES as one GPU, unless HIP's is set too.
        vendors = ["CUDA", "ROCR", "HIP"] if kfd.DEVICE.exists() else ["CUDA", "ROCR"]
        return {f"{vendor}_VISIBLE_DEVICES": "" for vendor in vendors}
    return {"CUDA_VISIBLE_DEVICES" if device.vendor == "cuda" else "ROCR_VISIBLE_DEVICES": device.uuid}


def _warn_of_unmatched_names() -> None:
    named = {name: os.environ[name].strip() for name in VISIBILITY_VARIABLES if name in os.environ}
    if named and not {"", "-1"} & set(named.values()):  # Those two hide every GPU on purpose.
        settings = " ".join(f"{name}={value}" for name, value in named.items())
        log.warning("No GPU matches %s, so there is only the CPU.", settings)


def _names(device: Device) -> tuple[str, ...]:
    return device.vendor, device.arch, device.uuid

"""NVIDIA GPUs, over NVML."""

import os
from collections.abc import Callable
from typing import Any

import pynvml

from kernelyard.errors import DeviceError
from kernelyard.gpus.vendor import Clocks, Usage
from kernelyard.schema import Device

# Bits of nvmlClocksEventReasons. Idling and the operator's own clock settings are not throttling.
THROTTLES = {0x04: "power cap", 0x08: "hardware slowdown", 0x60: "heat", 0x80: "power brake"}


class Nvml:
    def devices(self) -> list[Device]:
        if (setting := os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()).startswith("MIG-"):
            raise DeviceError(
                f"CUDA_VISIBLE_DEVICES={setting} names a MIG instance, and Kernelyard leases only whole "
                "GPUs: name one that is not in MIG mode, or set it to an empty string to run on the CPU"
            )
        try:
            pynvml.nvmlInit()
            return _visible([_describe(index) for index in range(pynvml.nvmlDeviceGetCount())])
        except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
            return []
        except pynvml.NVMLError as error:
            # A broken driver must not pass for a machine without GPUs, whose jobs run on the CPU.
            raise DeviceError(f"NVML cannot list the GPUs: {error}") from error

    def usage(self, device: Device) -> Usage:
        rates = _ask(device, pynvml.nvmlDeviceGetUtilizationRates)
        # Version 1 counts the driver's own reservation, about 480 MiB on an H100, as used.
        memory = _ask(device, pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        compute = _processes(device, pynvml.nvmlDeviceGetComputeRunningProcesses)
        graphics = _processes(device, pynvml.nvmlDeviceGetGraphicsRunningProcesses) or {}
        display_mib = sum(mib or 0 for pid, mib in graphics.items() if pid not in (compute or {}))
        return Usage(
            utilization=None if rates is None else rates.gpu,
            memory_mib=None if memory is None else max(0, (memory.used >> 20) - display_mib),
            processes=compute,
        )

    def clocks(self, device: Device) -> Clocks:
        reasons = _ask(device, pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
        return Clocks(
            core_mhz=_ask(device, pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            memory_mhz=_ask(device, pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            throttled=tuple(name for bits, name in THROTTLES.items() if reasons & bits),
        )


def _ask(device: Device, query: Callable[..., Any], *args: Any) -> Any:
    """None where this GPU or this user gets no such reading."""
    try:
        return query(pynvml.nvmlDeviceGetHandleByIndex(device.index), *args)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
        return None
    except pynvml.NVMLError as error:
        raise DeviceError(str(error)) from error


def _processes(device: Device, query: Callable[..., Any]) -> dict[int, int | None] | None:
    listed = _ask(device, query)
    if listed is None:
        return None
    return {entry.pid: entry.usedGpuMemory and entry.usedGpuMemory >> 20 for entry in listed}


def _describe(index: int) -> Device:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    device = Device(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        vendor="cuda",
        arch=f"sm_{major}{minor}",
        index=index,
        driver=pynvml.nvmlSystemGetDriverVersion(),
    )
    if memory := _ask(device, pynvml.nvmlDeviceGetMemoryInfo):
        device.memory_mib = memory.total >> 20
    mhz = _ask(device, pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_MEM)
    bus_bits = _ask(device, pynvml.nvmlDeviceGetMemoryBusWidth)
    if mhz and bus_bits:
        device.theoretical_gbps = 2 * mhz * bus_bits / 8 / 1000  # Two transfers a clock.
    return device


def _visible(devices: list[Device]) -> list[Device]:
    """Applies CUDA_VISIBLE_DEVICES as CUDA does: the list ends at its first invalid entry."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return devices
    chosen: list[Device] = []
    for entry in map(str.strip, setting.split(",")):
        named = [gpu for gpu in devices if entry == str(gpu.index)]
        if entry.startswith("GPU-"):
            named = [gpu for gpu in devices if gpu.uuid.startswith(entry)]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen

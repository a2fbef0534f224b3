"""NVIDIA cards that exist only behind pynvml's functions."""

from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pynvml

RESERVED_MIB = 480


@dataclass
class Card:
    uuid: str
    capability: tuple = (9, 0)
    utilization: int = 0
    unlisted_mib: int = 0
    compute: dict = field(default_factory=dict)
    graphics: dict = field(default_factory=dict)
    throttles: int = 0
    lost: bool = False


def install(monkeypatch, cards):
    def handle(index):
        if cards[index].lost:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return cards[index]

    def memory(card, version=None):
        used = (
            card.unlisted_mib
            + sum((card.compute | card.graphics).values())
            + (0 if version else RESERVED_MIB)
        )
        return SimpleNamespace(total=80 << 30, used=used << 20)

    def listed(processes):
        return [SimpleNamespace(pid=pid, usedGpuMemory=mib << 20) for pid, mib in dict(processes).items()]

    functions = {
        "Init": lambda: None,
        "SystemGetDriverVersion": lambda: "580.0",
        "DeviceGetCount": lambda: len(cards),
        "DeviceGetHandleByIndex": handle,
        "DeviceGetUUID": lambda card: card.uuid,
        "DeviceGetName": lambda card: "Fake H100",
        "DeviceGetCudaComputeCapability": lambda card: card.capability,
        "DeviceGetMemoryInfo": memory,
        "DeviceGetMemoryBusWidth": lambda card: 5120,
        "DeviceGetMaxClockInfo": lambda card, clock: 2619,
        "DeviceGetClockInfo": lambda card, clock: 2619 if clock == pynvml.NVML_CLOCK_MEM else 1980,
        "DeviceGetCurrentClocksThrottleReasons": lambda card: card.throttles,
        "DeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=card.utilization),
        "DeviceGetComputeRunningProcesses": lambda card: listed(card.compute),
        "DeviceGetGraphicsRunningProcesses": lambda card: listed(card.graphics),
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    monkeypatch.setattr("kernelyard.gpus.kfd.DEVICE", Path("/no/such/kfd"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cards

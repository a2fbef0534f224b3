"""Whether a GPU is idle. Any one sign makes it busy, since process lists mislead inside containers."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from kernelyard.gpus.vendor import Usage
from kernelyard.settings import Settings

HOST_PID_NAMESPACE = "pid:[4026531836]"


def busy_reason(
    usage: Usage, settings: Settings, *, own: Collection[int] = (), just_released: bool = False
) -> str | None:
    """`own` are processes that the lease covers. `just_released` excuses our last worker's utilisation."""
    if foreign := [pid for pid in usage.processes or () if pid not in own]:
        return f"in use by {describe_processes(foreign)}"
    if usage.unlisted_mib > settings.idle_memory_mib:
        limit = f"{settings.idle_memory_mib} MiB (KERNELYARD_IDLE_MEMORY_MIB)"
        return f"{usage.unlisted_mib} MiB in use, over the idle limit of {limit}"
    if (usage.utilization or 0) > settings.idle_utilization and not just_released:
        limit = f"{settings.idle_utilization}% (KERNELYARD_IDLE_UTILIZATION)"
        return f"utilisation is {usage.utilization}%, over the idle limit of {limit}"
    return None


def describe_processes(pids: Collection[int]) -> str:
    def describe(pid: int) -> str:
        with suppress(psutil.Error):
            return f"process {pid} ({psutil.Process(pid).name()})"
        return f"process {pid}"

    return ", ".join(map(describe, sorted(pids)))


def descends_from(pid: int, roots: Collection[int]) -> bool:
    with suppress(psutil.Error):
        return pid in roots or any(parent.pid in roots for parent in psutil.Process(pid).parents())
    return False


def in_container() -> bool:
    return str(Path("/proc/self/ns/pid").readlink()) != HOST_PID_NAMESPACE

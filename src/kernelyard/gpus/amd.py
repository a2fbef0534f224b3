"""AMD GPUs, through the amdsmi of ROCm 6.4 or later."""

import contextlib
import io
import logging
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelyard.errors import DeviceError
from kernelyard.gpus.vendor import Clocks, Usage
from kernelyard.schema import Device

log = logging.getLogger(__name__)

DRI = Path("/dev/dri")
# Some drivers leave the Infinity Cache out of their list of caches.
INFINITY_CACHE_MIB = {"gfx942": 256, "gfx950": 256}
# amdsmi counts the driver's own memory as used: this much on an idle MI300X or MI355X.
RESERVED_MIB = {"gfx942": 283, "gfx950": 283}
# The firmware's running totals of time spent throttled.
THROTTLE_COUNTERS = {
    "ppt_residency_acc": "power cap",
    "prochot_residency_acc": "processor hot",
    "socket_thm_residency_acc": "socket temperature",
    "vr_thm_residency_acc": "regulator temperature",
    "hbm_thm_residency_acc": "memory temperature",
}
THROTTLE_WINDOW_S = 5


class AmdSmi:
    def __init__(self) -> None:
        self._smi = _load()
        self._handles: dict[str, Any] = {}
        self._counters: dict[str, tuple[float, dict[str, Any]]] = {}

    def devices(self) -> list[Device]:
        if self._smi is None:
            return []
        found = self._in_runtime_order()
        uuids = _runtime_names([place["hip_uuid"] for _, _, place in found])
        visible = _visible(uuids)
        devices = []
        for uuid, (index, handle, place) in zip(uuids, found, strict=True):
            if uuid in visible:
                self._handles[uuid] = handle
                devices.append(self._describe(handle, uuid, index, _render_node(place)))
        return sorted(devices, key=lambda device: device.index)

    def usage(self, device: Device) -> Usage:
        handle = self._handle(device)
        activity = self._ask(self._smi.amdsmi_get_gpu_activity, handle)
        memory = self._ask(self._smi.amdsmi_get_gpu_vram_usage, handle)
        processes = self._ask(self._smi.amdsmi_get_gpu_process_list, handle)
        if activity is None and memory is None:
            raise DeviceError(f"amdsmi gives neither the activity nor the memory of {device.uuid}")
        used = _number(memory, "vram_used")
        return Usage(
            utilization=_number(activity, "gfx_activity"),
            memory_mib=None if used is None else max(0, used - RESERVED_MIB.get(device.arch, 0)),
            processes=None if processes is None else _at_work(processes),
        )

    def clocks(self, device: Device) -> Clocks:
        handle = self._handle(device)
        core, memory = (
            _number(self._ask(self._smi.amdsmi_get_clock_info, handle, kind), "clk")
            for kind in (self._smi.AmdSmiClkType.GFX, self._smi.AmdSmiClkType.MEM)
        )
        return Clocks(core, memory, self._throttled(device.uuid, handle))

    def _in_runtime_order(self) -> list[tuple[int, Any, dict[str, Any]]]:
        """The runtime numbers the GPUs that it can open by their KFD node; amdsmi lists all, by bus."""
        handles = self._ask(self._smi.amdsmi_get_processor_handles) or []
        found = []
        for index, handle in enumerate(handles):
            place = self._ask(self._smi.amdsmi_get_gpu_enumeration_info, handle)
            if _number(place, "hsa_id") is not None and os.access(_render_node(place), os.R_OK | os.W_OK):
                found.append((index, handle, place))
        if handles and not found:
            log.warning("No AMD GPU under %s can be opened. Is this user in the render group?", DRI)
        return sorted(found, key=lambda entry: entry[2]["hsa_id"])

    def _describe(self, handle: Any, uuid: str, index: int, render_node: str) -> Device:
        asic = self._ask(self._smi.amdsmi_get_gpu_asic_info, handle) or {}
        arch = asic.get("target_graphics_version", "unknown")
        driver = self._ask(self._smi.amdsmi_get_gpu_driver_info, handle)
        caches = (self._ask(self._smi.amdsmi_get_gpu_cache_info, handle) or {}).get("cache", [])
        beyond_l2_mib = [cache["cache_size"] // 1024 for cache in caches if cache["cache_level"] > 2]
        # No theoretical_gbps: amdsmi's bandwidth is that of the present memory clock, so it is no ceiling.
        return Device(
            uuid=uuid,
            name=_text(asic, "market_name") or f"AMD {arch}",
            vendor="rocm",
            arch=arch,
            index=index,
            driver=_text(driver, "driver_version"),
            memory_mib=_number(self._ask(self._smi.amdsmi_get_gpu_vram_usage, handle), "vram_total"),
            cache_mib=max([INFINITY_CACHE_MIB.get(arch, 0), *beyond_l2_mib]) or None,
            render_node=render_node,
        )

    def _throttled(self, uuid: str, handle: Any) -> tuple[str, ...]:
        """The counters that rose since the last reading, unless that is old enough to be another job's."""
        now, metrics = time.monotonic(), self._ask(self._smi.amdsmi_get_gpu_metrics_info, handle) or {}
        then, earlier = self._counters.get(uuid, (now, {}))
        self._counters[uuid] = now, metrics
        if now - then > THROTTLE_WINDOW_S:
            return ()
        return tuple(
            reason
            for counter, reason in THROTTLE_COUNTERS.items()
            if (before := _number(earlier, counter)) is not None and (_number(metrics, counter) or 0) > before
        )

    def _handle(self, device: Device) -> Any:
        if device.uuid not in self._handles and device.uuid not in [gpu.uuid for gpu in self.devices()]:
            raise DeviceError(f"amdsmi does not list {device.uuid}")
        return self._handles[device.uuid]

    def _ask(self, query: Callable[..., Any], *arguments: Any) -> Any:
        """None where the card, a virtual machine or a permission rules the query out."""
        try:
            return query(*arguments)
        except self._smi.AmdSmiException:
            return None


def _load() -> Any:
    # ROCm ships the amdsmi that matches its library here, without installing it into any Python.
    rocm = os.environ.get("ROCM_HOME") or os.environ.get("ROCM_PATH") or "/opt/rocm"
    shipped = str(Path(rocm, "share/amd_smi"))
    sys.path.append(shipped)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints when its library is missing.
            import amdsmi
        amdsmi.amdsmi_init()
    except Exception:  # KeyError without the library, AttributeError with another version's, and its own.
        return None
    finally:
        sys.path.remove(shipped)
    if not hasattr(amdsmi, "amdsmi_get_gpu_enumeration_info"):
        log.warning("AMD GPUs are left out: they need the amdsmi of ROCm 6.4 or later.")
        return None
    return amdsmi


def _number(answer: dict[str, Any] | None, key: str) -> int | None:
    value = (answer or {}).get(key)
    return value if isinstance(value, int) else None


def _text(answer: dict[str, Any] | None, key: str) -> str | None:
    value = (answer or {}).get(key)
    return value if value and value != "N/A" else None


def _render_node(place: dict[str, Any]) -> str:
    return str(DRI / f"renderD{place['drm_render']}")


def _at_work(processes: list[dict[str, Any]]) -> dict[int, int | None]:
    """A process is listed on every GPU that its runtime opened, also those where it holds nothing."""
    working: dict[int, int | None] = {}
    for process in processes:
        mib = max(_number(process, "mem") or 0, _number(process["memory_usage"], "vram_mem") or 0) >> 20
        if mib or _number(process, "cu_occupancy"):
            working[process["pid"]] = mib or None
    return working


def _runtime_names(hip_uuids: list[str]) -> list[str]:
    """What selects each GPU in ROCR_VISIBLE_DEVICES: its UUID, or its number if it has none of its own."""
    serials = []
    for hip_uuid in hip_uuids:
        try:
            serials.append(int(hip_uuid.removeprefix("GPU-"), 16))
        except ValueError:
            serials.append(0)
    return [
        f"GPU-{serial:016x}" if serial and serials.count(serial) == 1 else str(number)
        for number, serial in enumerate(serials)
    ]


def _visible(uuids: list[str]) -> list[str]:
    """ROCR_VISIBLE_DEVICES filters first. HIP_ or else CUDA_VISIBLE_DEVICES then indexes what is left."""
    if (wanted := os.environ.get("ROCR_VISIBLE_DEVICES")) is not None:
        uuids = _select(uuids, [token.strip().upper() for token in wanted.split(",")], repeat_ends=True)
    if (wanted := os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))) is not None:
        uuids = _select(uuids, wanted.upper().split(","), repeat_ends=False)
    return uuids


def _select(uuids: list[str], tokens: list[str], *, repeat_ends: bool) -> list[str]:
    """A token is a number or the start of a UUID. The first one that names no single GPU ends the list."""
    chosen: list[str] = []
    for token in tokens:
        if token.isdecimal():
            matches = uuids[int(token) : int(token) + 1]
        else:
            matches = [uuid for uuid in uuids if len(token) > len("GPU-") and uuid.upper().startswith(token)]
        if len(matches) != 1 or (repeat_ends and matches[0] in chosen):
            break
        chosen += matches
    return chosen

"""AMD GPUs. The kernel says which there are and who is on them; amdsmi, of ROCm 6.4 or later, the rest."""

import contextlib
import io
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelyard.errors import DeviceError
from kernelyard.gpus import kfd
from kernelyard.gpus.kfd import DRI as DRI  # Released here.
from kernelyard.gpus.kfd import GpuNode
from kernelyard.gpus.vendor import Clocks, Usage
from kernelyard.schema import Device

log = logging.getLogger(__name__)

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
# The firmware of RDNA 3 and 4 may report 100% for as long as a process has a queue, even an empty one.
BUSY_AT_REST = ("gfx11", "gfx12")
WITHOUT_AMD = "To run without AMD GPUs, set ROCR_VISIBLE_DEVICES to an empty string."

# amdsmi keeps tables that it does not lock.
_one_at_a_time = threading.Lock()


class AmdSmi:
    def __init__(self, *, beside_a_card: bool = False) -> None:
        """`beside_a_card`: the machine has another vendor's GPU."""
        self._beside_a_card = beside_a_card
        self._smi: Any = None
        self._found: dict[str, tuple[GpuNode, Any]] = {}
        self._counters: dict[str, tuple[float, dict[str, Any]]] = {}

    def devices(self) -> list[Device]:
        if not kfd.DEVICE.exists():
            return []
        every = kfd.gpu_nodes()
        if not every and not self._beside_a_card:
            log.warning("%s is here, but AMD's driver lists no GPU.", kfd.DEVICE)
        try:
            return self._describe_all(self._chosen(every))
        except DeviceError as fault:
            message = f"the AMD GPUs cannot be used: {fault}. {WITHOUT_AMD}"
            # Neither another vendor's node nor a laptop is to be stopped by a GPU that it may not want.
            if self._beside_a_card or all(node and node.integrated for node in every):
                log.warning("Going on, though %s", message)
                return []
            raise DeviceError(message) from fault

    def usage(self, device: Device) -> Usage:
        node, handle = self._find(device)
        activity = self._ask(self._smi.amdsmi_get_gpu_activity, handle)
        memory = self._ask(self._smi.amdsmi_get_gpu_vram_usage, handle)
        if activity is None and memory is None:
            raise DeviceError(f"amdsmi gives neither the activity nor the memory of {device.uuid}")
        processes, used = kfd.processes(node), _number(memory, "vram_used")
        if processes is not None and node.drives_a_display():
            used = sum(mib or 0 for mib in processes.values())  # The rest is the desktop's.
        elif used is not None:
            used = max(0, used - RESERVED_MIB.get(node.arch, 0))
        misleading = processes and node.arch.startswith(BUSY_AT_REST)
        return Usage(None if misleading else _number(activity, "gfx_activity"), used, processes)

    def clocks(self, device: Device) -> Clocks:
        _, handle = self._find(device)
        core, memory = (
            _number(self._ask(self._smi.amdsmi_get_clock_info, handle, kind), "clk")
            for kind in (self._smi.AmdSmiClkType.GFX, self._smi.AmdSmiClkType.MEM)
        )
        return Clocks(core, memory, self._throttled(device.uuid, handle))

    def _chosen(self, every: list[GpuNode | None]) -> dict[str, GpuNode]:
        """The GPUs that jobs may use, by the names that pin them. An integrated one is a last resort."""
        given = [node for node in every if node and node.render_node.exists()]
        if every and not given and _visible(["0"]):
            raise DeviceError(
                f"none has a render node in {kfd.DRI}; give a container that, with {kfd.DEVICE}"
            )
        named = dict(zip(_runtime_names(given), given, strict=True))
        visible = {name: named[name] for name in _visible(list(named))}
        cards = {name: node for name, node in visible.items() if not node.integrated}
        return cards if cards or self._beside_a_card else visible

    def _describe_all(self, nodes: dict[str, GpuNode]) -> list[Device]:
        if not nodes:
            return []
        for file in (kfd.DEVICE, *(node.render_node for node in nodes.values())):
            if not kfd.can_open(file):
                group = f"the group that owns it (number {file.stat().st_gid}, usually `render`)"
                raise DeviceError(f"this user cannot open {file}; join {group}, and log in again")
        self._smi = self._smi or _load()
        listed = {}
        for index, handle in enumerate(self._ask(self._smi.amdsmi_get_processor_handles) or []):
            place = self._ask(self._smi.amdsmi_get_gpu_enumeration_info, handle)
            listed[_number(place, "hsa_id")] = index, handle
        devices = []
        for uuid, node in nodes.items():
            if node.number in listed:
                index, handle = listed[node.number]
                self._found[uuid] = node, handle
                devices.append(self._describe(node, handle, uuid, index))
            else:
                log.warning("The %s at %s is left out: amdsmi does not list it.", node.arch, node.render_node)
        if not devices:
            raise DeviceError("amdsmi lists none of them; install the ROCm release that goes with the driver")
        return sorted(devices, key=lambda device: device.index)

    def _describe(self, node: GpuNode, handle: Any, uuid: str, index: int) -> Device:
        asic = self._ask(self._smi.amdsmi_get_gpu_asic_info, handle)
        driver = self._ask(self._smi.amdsmi_get_gpu_driver_info, handle)
        caches = (self._ask(self._smi.amdsmi_get_gpu_cache_info, handle) or {}).get("cache", [])
        beyond_l2_mib = [cache["cache_size"] // 1024 for cache in caches if cache["cache_level"] > 2]
        # No theoretical_gbps: amdsmi's bandwidth is that of the present memory clock, so it is no ceiling.
        return Device(
            uuid=uuid,
            name=_text(asic, "market_name") or f"AMD {node.arch}",
            vendor="rocm",
            arch=_overridden_arch() or node.arch,
            index=index,
            driver=_text(driver, "driver_version"),
            memory_mib=_number(self._ask(self._smi.amdsmi_get_gpu_vram_usage, handle), "vram_total"),
            cache_mib=max([INFINITY_CACHE_MIB.get(node.arch, 0), *beyond_l2_mib]) or None,
            render_node=str(node.render_node),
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

    def _find(self, device: Device) -> tuple[GpuNode, Any]:
        if device.uuid not in self._found and device.uuid not in [gpu.uuid for gpu in self.devices()]:
            raise DeviceError(f"amdsmi does not list {device.uuid}")
        return self._found[device.uuid]

    def _ask(self, query: Callable[..., Any], *arguments: Any) -> Any:
        """None where the card, a virtual machine or a permission rules the query out."""
        try:
            with _one_at_a_time:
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
        with _one_at_a_time:
            amdsmi.amdsmi_init()
    except Exception as error:  # KeyError without the library, AttributeError with another version's.
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        advice = f"install ROCm's amd-smi-lib, which fills {shipped}, and remove any other release's amdsmi"
        raise DeviceError(f"amdsmi does not start ({cause}); {advice}") from error
    finally:
        sys.path.remove(shipped)
    if not hasattr(amdsmi, "amdsmi_get_gpu_enumeration_info"):
        raise DeviceError("amdsmi is too old; install that of ROCm 6.4 or later")
    return amdsmi


def _number(answer: dict[str, Any] | None, key: str) -> int | None:
    value = (answer or {}).get(key)
    return value if isinstance(value, int) else None


def _text(answer: dict[str, Any] | None, key: str) -> str | None:
    value = (answer or {}).get(key)
    return value if value and value != "N/A" else None


def _overridden_arch() -> str | None:
    """The runtime then loads code for this architecture alone, which is how unsupported cards are run."""
    version = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", os.environ.get("HSA_OVERRIDE_GFX_VERSION", "").strip())
    return kfd.arch_name(*map(int, version.groups())) if version else None


def _runtime_names(nodes: list[GpuNode]) -> list[str]:
    """What selects each GPU in ROCR_VISIBLE_DEVICES: its UUID, or its number if it has none of its own.

    The runtime makes the UUID from KFD's unique_id. amdsmi's hip_uuid is not always the same.
    """
    serials = [node.unique_id for node in nodes]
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

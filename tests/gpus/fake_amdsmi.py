"""Stands in for the amdsmi module of ROCm 6.4, 7.2 or the newest, over a fake driver.

Keys, units and "N/A" values follow amdsmi_interface.py. The other files named here are under
projects/amdsmi/src/amd_smi in ROCm/rocm-systems.
"""

import enum
import sys
import time

import pynvml

from kernelyard.gpus.inventory import VISIBILITY_VARIABLES
from tests.gpus.fake_kfd import FakeKfd


def install(root, monkeypatch, cards, release="7.2"):
    """Makes this a machine with these AMD GPUs and no others."""

    def no_nvidia():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", no_nvidia)
    for name in (*VISIBILITY_VARIABLES, "HSA_OVERRIDE_GFX_VERSION"):
        monkeypatch.delenv(name, raising=False)
    smi = FakeAmdSmi(FakeKfd(root, monkeypatch, cards, release))
    monkeypatch.setitem(sys.modules, "amdsmi", smi)
    return smi


class FakeAmdSmi:
    AmdSmiClkType = enum.Enum("AmdSmiClkType", ["GFX", "MEM"])

    class AmdSmiException(Exception):
        pass

    def __init__(self, driver):
        self.driver = driver
        self.starts = True
        self.delay_s = 0
        self.calls_at_once = []
        self._under_way = []
        self._last_processes = {}

    def _answer(self, card, query, value):
        self._under_way.append(query)
        self.calls_at_once.append(len(self._under_way))
        time.sleep(self.delay_s)
        self._under_way.pop()
        if query in card.unsupported:
            raise self.AmdSmiException("2 | AMDSMI_STATUS_NOT_SUPPORTED - Feature not supported")
        return value

    def amdsmi_init(self):
        if not self.starts:
            raise self.AmdSmiException("Error code:\n\t34 | AMDSMI_STATUS_DRIVER_NOT_LOADED")

    def amdsmi_get_processor_handles(self):
        return [card for card in self.driver.cards if not card.withheld]

    def amdsmi_get_gpu_enumeration_info(self, card):
        # amd_smi.cc: hsa_id is the KFD node. hip_uuid is the board's serial; only the newest asks KFD.
        serial = self.driver.unique_id(card) if self.driver.release == "newest" else card.serial
        place = {"drm_render": card.drm_render, "hsa_id": card.node, "hip_uuid": f"GPU-{serial:016x}"}
        return self._answer(card, "place", place)

    def amdsmi_get_gpu_asic_info(self, card):
        return {"market_name": card.name}

    def amdsmi_get_gpu_driver_info(self, card):
        return self._answer(card, "driver", {"driver_name": "amdgpu", "driver_version": "6.14.14"})

    def amdsmi_get_gpu_cache_info(self, card):
        caches = [{"cache_level": level, "cache_size": size} for level, size in card.caches_kb.items()]
        return self._answer(card, "cache", {"cache": caches})

    def amdsmi_get_gpu_vram_usage(self, card):
        used = card.used_mb + (sum(card.vram_bytes.values()) >> 20)
        return self._answer(card, "memory", {"vram_total": 294896, "vram_used": used})

    def amdsmi_get_gpu_activity(self, card):
        # ROCm/amdgpu issue 153: from RDNA 3 on, a queue keeps the firmware's scheduler at work.
        stuck = card.queues and card.gfx_target_version >= 110000
        return self._answer(card, "activity", {"gfx_activity": 100 if stuck else card.activity})

    def amdsmi_get_gpu_process_list(self, card):
        """amd_smi_gpu_device.cc. Every process that has opened KFD is listed on every GPU."""
        newest = self.driver.release == "newest"
        # Between 7.2 and pull request 7331, the old list is returned once the last process has ended.
        if card.vram_bytes or not newest:
            # Where KFD counts no VRAM, the newest keeps fdinfo.cc's sum, which includes host memory.
            self._last_processes[card] = [
                {"pid": pid, "mem": size or 6_000_000 * newest, "memory_usage": {"vram_mem": size}}
                for pid, size in card.vram_bytes.items()
            ]
        return self._answer(card, "processes", self._last_processes.get(card, []))

    def amdsmi_get_clock_info(self, card, kind):
        return self._answer(card, "clocks", {"clk": {"GFX": 2400, "MEM": 2000}[kind.name], "min_clk": "N/A"})

    def amdsmi_get_gpu_metrics_info(self, card):
        return self._answer(card, "metrics", dict(card.metrics))

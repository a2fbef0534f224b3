"""An AMD machine as its kernel driver shows it, in a folder, and the runtime's reading of it.

Sources: kfd_topology.c and kfd_process.c in ROCm/amdgpu's drivers/gpu/drm/amd/amdkfd, and the files named
below in ROCm/rocm-systems' projects/rocr-runtime.
"""

import shutil
from dataclasses import dataclass, field

from kernelyard.gpus import kfd

RELEASES = ["6.4", "7.2", "newest"]


@dataclass(eq=False)
class Card:
    """An idle MI355X, unless told otherwise."""

    serial: int
    node: int
    drm_render: int
    name: str = "AMD Instinct MI355X"
    gfx_target_version: int = 90500
    activity: int | str = 0
    used_mb: int = 283
    """With no compute process on it."""
    display: bool = False
    withheld: bool = False
    caches_kb: dict = field(default_factory=lambda: {1: 32, 2: 4096, 3: 262144})
    metrics: dict = field(default_factory=lambda: {"ppt_residency_acc": 7, "hbm_thm_residency_acc": "N/A"})
    unsupported: set = field(default_factory=set)
    vram_bytes: dict = field(default_factory=dict)
    queues: set = field(default_factory=set)

    @property
    def gpu_id(self):
        return 40_000 + self.node


def radeon(serial=0xDD, node=1, drm_render=128, **fields):
    defaults = {"name": "Radeon RX 7900 XTX", "gfx_target_version": 110000, "used_mb": 26}
    return Card(serial, node, drm_render, **defaults | fields)


def integrated(node=2, drm_render=129):
    return radeon(0, node, drm_render, name="AMD Radeon Graphics", gfx_target_version=100306)


class FakeKfd:
    def __init__(self, root, monkeypatch, cards, release):
        self.cards, self.release = cards, release
        self.proc = root / "class/kfd/kfd/proc"
        for name, path in {"DEVICE": root / "kfd", "DRI": root / "dri", "SYSFS": root / "class"}.items():
            monkeypatch.setattr(kfd, name, path)
        monkeypatch.setattr(kfd, "in_container", lambda: True)  # So that any number will do for a process.
        self.proc.mkdir(parents=True)
        write(kfd.DEVICE, "")
        nodes = root / "class/kfd/kfd/topology/nodes"
        write(nodes / "0/gpu_id", 0)
        write(nodes / "0/properties", "cpu_cores_count 96\nsimd_count 0\ngfx_target_version 0")
        for card in cards:
            self._add(card, nodes / str(card.node))

    def _add(self, card, folder):
        if card.withheld:
            # kfd_topology.c, node_show: reading fails where the device cgroup denies the GPU.
            # A folder fails to be read too, even by root.
            (folder / "properties").mkdir(parents=True)
            (folder / "gpu_id").mkdir()
            return
        properties = {
            "cpu_cores_count": 0,
            "simd_count": 1024,
            "gfx_target_version": card.gfx_target_version,
            "drm_render_minor": card.drm_render,
            "unique_id": self.unique_id(card),
        }
        write(folder / "properties", "\n".join(f"{name} {value}" for name, value in properties.items()))
        write(folder / "gpu_id", card.gpu_id)
        write(kfd.DRI / f"renderD{card.drm_render}", "")
        connector = kfd.SYSFS / f"drm/renderD{card.drm_render}/device/drm/card1/card1-DP-1"
        write(connector / "enabled", "enabled" if card.display else "disabled")

    def unique_id(self, card):
        """kfd_topology.c, node_show: 6.4's driver gives the board's serial, and 7.2's the partition's own id.

        Later ones give the serial again, for a board that is not partitioned.
        """
        partitionable = card.gfx_target_version in (90402, 90500)
        return card.serial ^ 0x5A5A_0000_0000 if self.release == "7.2" and partitionable else card.serial

    def start(self, pid, card=None, mib=0, queue=True, folder=None):
        """kfd_process.c: a process has a vram file for every GPU, and a folder for each of its queues."""
        folder = self.proc / (folder or str(pid))
        (folder / "queues").mkdir(parents=True)
        for each in self.cards:
            each.vram_bytes[pid] = mib << 20 if each is card else 0
            write(folder / f"vram_{each.gpu_id}", each.vram_bytes[pid])
        if card and queue:
            card.queues.add(pid)
            write(folder / "queues/0/gpuid", card.gpu_id)

    def end(self, pid):
        shutil.rmtree(self.proc / str(pid))
        for card in self.cards:
            del card.vram_bytes[pid]
            card.queues.discard(pid)

    def seen_by_runtime(self, token):
        """The cards left by one entry of ROCR_VISIBLE_DEVICES.

        libhsakmt/src/topology.c drops the nodes that it cannot read or open. Then amd_filter_device.cpp takes
        a place among the rest, or a UUID made from unique_id that only one of them has.
        """
        cards = [card for card in self.cards if (kfd.DRI / f"renderD{card.drm_render}").exists()]
        cards.sort(key=lambda card: card.node)
        if token.isdecimal():
            return cards[int(token) : int(token) + 1]
        named = [card for card in cards if f"GPU-{self.unique_id(card):016X}" == token.upper()]
        return named if len(named) == 1 and self.unique_id(named[0]) else []


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{value}\n")

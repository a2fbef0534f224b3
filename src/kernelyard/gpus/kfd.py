"""What KFD, the compute half of AMD's kernel driver, says in sysfs. The ROCm runtime reads the same files."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelyard.gpus.idleness import in_container

DEVICE = Path("/dev/kfd")
DRI = Path("/dev/dri")
SYSFS = Path("/sys/class")

# The GPUs inside desktop and laptop processors.
INTEGRATED = re.compile(r"gfx(90[29c]|1013|103[3567]|1103|115.)")
# A process that has only started the runtime holds a little on every GPU.
OPENED_MIB = 16


@dataclass(frozen=True)
class GpuNode:
    number: int
    gpu_id: int
    """What KFD's other files call it."""
    unique_id: int
    """0 if it has none."""
    arch: str
    render_node: Path

    @property
    def integrated(self) -> bool:
        return bool(INTEGRATED.fullmatch(self.arch))

    def drives_a_display(self) -> bool:
        connectors = (SYSFS / "drm" / self.render_node.name).glob("device/drm/card*/card*-*/enabled")
        return any(_read(connector) == "enabled" for connector in connectors)


def can_open(device_file: Path) -> bool:
    return os.access(device_file, os.R_OK | os.W_OK)


def gpu_nodes() -> list[GpuNode | None]:
    """In the runtime's order. None stands for a GPU that a container or a batch system withholds."""
    nodes: list[GpuNode | None] = []
    for folder in sorted(SYSFS.glob("kfd/kfd/topology/nodes/[0-9]*"), key=lambda path: int(path.name)):
        properties = dict(re.findall(r"^(\w+) (\d+)$", _read(folder / "properties"), re.MULTILINE))
        if not properties:
            nodes.append(None)
        elif int(properties["simd_count"]):  # Else it is a CPU.
            version = int(properties["gfx_target_version"])
            node = GpuNode(
                number=int(folder.name),
                gpu_id=int(_read(folder / "gpu_id")),
                unique_id=int(properties.get("unique_id", 0)),
                arch=arch_name(version // 10_000, version // 100 % 100, version % 100),
                render_node=DRI / f"renderD{properties['drm_render_minor']}",
            )
            nodes.append(node)
    return nodes


def arch_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def processes(node: GpuNode) -> dict[int, int | None] | None:
    """Those with a queue or memory on this GPU, by the host's ids, and their MiB. None if KFD does not say.

    amdsmi makes its list from these files, but adds host memory to it, and may keep a process that has ended.
    """
    try:
        folders = list((SYSFS / "kfd/kfd/proc").iterdir())
    except OSError:
        return None
    held: dict[int, int] = {}
    queued = set()
    for folder in folders:
        if named := re.fullmatch(r"(?:pid:)?(\d+)(?:-id:\d+)?", folder.name):
            pid = int(named[1])
            with suppress(OSError):  # It has just ended.
                for context in (folder, *folder.glob("context_*")):
                    held[pid] = held.get(pid, 0) + int(_read(context / f"vram_{node.gpu_id}") or 0)
                    if any(_read(queue) == str(node.gpu_id) for queue in context.glob("queues/*/gpuid")):
                        queued.add(pid)
    at_work = (pid for pid, size in held.items() if pid in queued or size >> 20 > OPENED_MIB)
    return {pid: held[pid] >> 20 or None for pid in at_work if not _has_ended(pid)}


def _has_ended(pid: int) -> bool:
    """KFD cleans up after a process some time later. In a container, the host's ids cannot be looked up."""
    try:
        os.kill(pid, 0)  # It sends nothing, and answers even where /proc hides other users.
    except OSError as error:
        return isinstance(error, ProcessLookupError) and not in_container()
    return False


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

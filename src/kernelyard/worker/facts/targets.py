"""The GPUs that a suite can be compiled for: their limits, and what fits in them.

NVIDIA's limits and arithmetic are those of the toolkit's cuda_occupancy.h, and AMD's those of LLVM's
AMDGPUBaseInfo.cpp. The tests compare both.
"""

import math
import re
from dataclasses import dataclass
from functools import partial

from kernelyard.builder.installed_torch import Backend
from kernelyard.builder.targets import parse_archs
from kernelyard.errors import Refused

KIB = 1024
MAX_THREADS = 1024
PARTITIONS = 4
"""Of a multiprocessor, each with registers of its own. AMD calls them SIMDs."""


@dataclass(frozen=True)
class Usage:
    """What a kernel's machine code says that it needs."""

    registers: int
    local_bytes: int | None
    static_shared_bytes: int
    max_threads: int = MAX_THREADS
    """Of a block, by its launch bounds."""
    scalar_registers: int = 0


@dataclass(frozen=True)
class GpuModel:
    """An architecture, and its best-known product. A multiprocessor is a CU on CDNA and a WGP on RDNA."""

    arch: str
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    memory_gib: int
    l2_mib: int
    shared_bytes: int
    """Of a multiprocessor, as the next two are."""
    max_warps: int
    max_blocks: int
    backend: Backend
    warp_size: int
    shared_step: int
    """Shared memory is given out in multiples of this, as registers are in multiples of `register_step`."""
    reserved_shared_bytes: int = 0
    """What the driver takes for each block."""
    register_step: int = 8
    lane_registers: int = 512
    """A partition's registers, for each thread of a warp."""

    @property
    def block_shared_bytes(self) -> int:
        """The most that one block may have. An RDNA multiprocessor is two CUs, with half each."""
        halves = 2 if self.backend == "rocm" and self.warp_size == 32 else 1
        return self.shared_bytes // halves - self.reserved_shared_bytes

    def max_threads(self, usage: Usage) -> int:
        return min(usage.max_threads, self._warps_by_registers(usage) * self.warp_size)

    def shortage(self, usage: Usage, threads: int, shared_bytes: int) -> str | None:
        """Why such a block cannot start, if it cannot."""
        if shared_bytes > self.block_shared_bytes:
            most = self.block_shared_bytes
            return f"needs {shared_bytes:,} bytes of shared memory, and {self.arch} gives a block {most:,}"
        if threads > usage.max_threads:
            limit = self.arch if usage.max_threads == MAX_THREADS else "its launch bound"
            return f"has {threads} threads in a block, and {limit} allows {usage.max_threads}"
        if threads > self.max_threads(usage):
            return (
                f"has {threads} threads of {usage.registers} registers in a block, "
                f"and {self.arch} has registers for {self.max_threads(usage)}"
            )
        return None

    def grid_problem(self, grid: list[int], block: list[int]) -> str | None:
        """NVIDIA limits the blocks along each axis, and AMD the threads."""
        if 0 in grid:  # Nothing is launched.
            return None
        if self.backend == "cuda" and block[2] > 64:
            return f"has {block[2]} threads along z in a block, and {self.arch} allows 64"
        limits = [2**31 - 1, 65_535, 65_535]
        if self.backend == "rocm":
            limits = [(2**32 - 1) // threads for threads in block]
        for axis, blocks, limit in zip("xyz", grid, limits, strict=True):
            if blocks > limit:
                return f"has {blocks:,} blocks along {axis}, and {self.arch} allows {limit:,}"
        return None

    def occupancy(self, usage: Usage, threads: int, shared_bytes: int) -> tuple[float, str | None]:
        """The share of a multiprocessor's warps that such blocks fill, and what holds that under 1."""
        warps = math.ceil(threads / self.warp_size)
        shared = _round_up(shared_bytes + self.reserved_shared_bytes, self.shared_step)
        # AMD's limit on blocks is one on barriers, and a block of one warp needs none.
        max_blocks = self.max_warps if self.backend == "rocm" and warps == 1 else self.max_blocks
        blocks = {
            "block size": min(max_blocks, self.max_warps // warps),
            "registers": self._warps_by_registers(usage) // warps,
            "shared memory": self.shared_bytes // max(1, shared),
        }
        limit = min(blocks, key=blocks.__getitem__)
        share = blocks[limit] * warps / self.max_warps
        return share, limit if share < 1 else None

    def _warps_by_registers(self, usage: Usage) -> int:
        warps = self.lane_registers // _round_up(max(1, usage.registers), self.register_step)
        if self.warp_size == 64:  # Only CDNA's warps share their scalar registers, 800 to a partition.
            warps = min(warps, 800 // max(1, usage.scalar_registers))
        return PARTITIONS * warps


_nvidia = partial(GpuModel, backend="cuda", warp_size=32, shared_step=128, reserved_shared_bytes=KIB)
_cdna = partial(GpuModel, backend="rocm", warp_size=64, shared_step=512)
_rdna = partial(_cdna, warp_size=32, register_step=24, lane_registers=1536)
_MODELS = [
    _cdna("gfx90a", "AMD Instinct MI210", (9, 0), 104, 64, 8, 64 * KIB, 32, 16),
    _cdna("gfx942", "AMD Instinct MI300X", (9, 4), 304, 192, 4, 64 * KIB, 32, 16),
    _cdna("gfx950", "AMD Instinct MI350X", (9, 5), 256, 288, 4, 160 * KIB, 32, 16, shared_step=1280),
    _rdna("gfx1100", "AMD Radeon RX 7900 XTX", (11, 0), 48, 24, 6, 128 * KIB, 64, 32),
    _rdna("gfx1201", "AMD Radeon RX 9070 XT", (12, 0), 32, 16, 8, 128 * KIB, 64, 32),
    _nvidia("sm_80", "NVIDIA A100", (8, 0), 108, 80, 40, 164 * KIB, 64, 32),
    _nvidia("sm_86", "NVIDIA GeForce RTX 3090", (8, 6), 82, 24, 6, 100 * KIB, 48, 16),
    _nvidia("sm_89", "NVIDIA GeForce RTX 4090", (8, 9), 128, 24, 72, 100 * KIB, 48, 24),
    _nvidia("sm_90", "NVIDIA H100", (9, 0), 132, 80, 50, 228 * KIB, 64, 32),
    _nvidia("sm_100", "NVIDIA B200", (10, 0), 148, 180, 126, 228 * KIB, 64, 32),
    _nvidia("sm_120", "NVIDIA GeForce RTX 5090", (12, 0), 170, 32, 96, 100 * KIB, 48, 24),
]
MODELS = {model.arch: model for model in _MODELS}


def find_models(names: list[str]) -> list[GpuModel]:
    """Takes names as people write them: sm_90, sm90, sm_90a, 9.0, GFX942, gfx942:xnack-. Raises Refused."""
    archs = [re.sub(r"^(?:sm|compute)_?(\d+)[af]?$", r"sm_\1", arch) for arch in parse_archs(" ".join(names))]
    for arch in archs or names:
        if arch not in MODELS:
            known = ", ".join(f"{model.arch} ({model.name})" for model in _MODELS)
            raise Refused(f"cannot compile for {arch!r}; valid: {known}")
    return [MODELS[arch] for arch in dict.fromkeys(archs)]


def _round_up(count: int, step: int) -> int:
    return math.ceil(count / step) * step

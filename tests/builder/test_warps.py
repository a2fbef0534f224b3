"""Users' kernels that work across a warp, executed at both of AMD's wave sizes, and on a GPU."""

from functools import cache

import pytest
import torch

from kernelyard.kernels import load_kernels
from tests.wave64.code_object import read_library
from tests.wave64.dispatch import Launch, run
from tests.wave64.memory import Memory

pytestmark = pytest.mark.slow

WAVES = {"gfx942": 64, "gfx1100": 32}
THREADS = 128
VALUES = torch.randperm(THREADS, generator=torch.Generator().manual_seed(0)).int()


@cache
def compiled(file, flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELYARD_BACKEND", "rocm")
        patch.setenv("PYTORCH_ROCM_ARCH", " ".join(WAVES))
        library = load_kernels(f"sources/{file}", flags=flags)._library
    return {arch: read_library(library, arch) for arch in WAVES}


def execute(where, file, kernel, x, shape, flags=()):
    """Launches one block, and returns what it wrote to its second argument."""
    if where == "gpu":
        out = torch.empty(shape, dtype=x.dtype, device="cuda")
        getattr(load_kernels(f"sources/{file}", flags=flags), kernel)[1, THREADS](x.cuda(), out)
        return out.cpu()
    memory = Memory()
    buffers = [memory.place(x), memory.place(torch.empty(shape, dtype=x.dtype), writable=True)]
    arguments = [buffer.address.to_bytes(8, "little") for buffer in buffers]
    run(Launch(compiled(file, flags)[where][kernel], (1, 1, 1), (THREADS, 1, 1), arguments), memory)
    return memory.fetch(buffers[1])


INTERPRETED = [pytest.param(arch, marks=pytest.mark.hip) for arch in WAVES]
EVERYWHERE = [*INTERPRETED, pytest.param("gpu", marks=pytest.mark.gpu)]


def odd_lanes(warps):
    return ((warps % 2).long() << torch.arange(warps.shape[1])).sum(1, keepdim=True)


def check_portable_kernels(where, width, flags=()):
    rows = torch.arange(1.0, THREADS // width + 1)[:, None].repeat(1, 128)
    sums = execute(where, "warps.cu", "row_sums", rows, len(rows), flags)
    assert sums.tolist() == [128, 256, 384, 512][: len(rows)]

    warps = VALUES.view(-1, width)
    sizes, last, low, high = execute(where, "warps.cu", "survey", VALUES, (4, *warps.shape), flags)
    assert (sizes == width).all()
    assert (high.long() << 32 | low.long() & 0xFFFFFFFF == odd_lanes(warps)).all()
    assert (last == warps[:, -1:]).all()


@pytest.mark.parametrize("where", EVERYWHERE)
def test_a_portable_kernel_has_warps_of_32(where):
    check_portable_kernels(where, 32)


@pytest.mark.parametrize("where", INTERPRETED)
def test_a_portable_kernel_can_have_whole_waves(where):
    check_portable_kernels(where, WAVES[where], flags=("-DKERNELYARD_WARP_SIZE=64",))


@pytest.mark.parametrize("where", EVERYWHERE)
def test_code_that_needs_warps_of_32_gets_them(where):
    warps, lane = VALUES.view(-1, 32), torch.arange(32)
    odd = odd_lanes(warps).int()
    expected = {
        "shfl": warps[:, 3:4],
        "shfl_up": warps[:, torch.where(lane >= 5, lane - 5, lane)],
        "shfl_down": warps[:, torch.where(lane < 27, lane + 5, lane)],
        "shfl_xor": warps[:, lane ^ 17],
        "ballot": odd,
        "any": (warps == 0).any(1, keepdim=True),
        "all": (warps != 0).all(1, keepdim=True),
        "reduce_add": warps.sum(1, keepdim=True),
        "cg::reduce": warps.amax(1, keepdim=True),
        "tile.shfl": warps[:, 3:4],
        "tile.ballot": odd,
        "activemask": torch.where(lane < 7, 0x7F, 0),
    }
    flags = ("-DNDEBUG",)  # HIP's tiles assert, and the interpreter has no traps.
    got = execute(where, "warps_of_32.cu", "across_lanes", VALUES, (len(expected), *warps.shape), flags)
    assert [name for name, row in zip(expected, got, strict=True) if (row != expected[name]).any()] == []

"""The rmsnorm suite's Triton kernels: a row to a program, as such norms are usually written, and a cast."""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelyard.suites.suite import Function


@triton.jit  # type: ignore[untyped-decorator]
def rmsnorm_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    wide_out: tl.tensor,
    second_out: tl.tensor,
    eps: tl.tensor,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
    LARGEST: tl.constexpr,
    IS_MOE: tl.constexpr,
    PDL: tl.constexpr,
    RELEASE: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside = columns < HIDDEN
    offsets = tl.program_id(0).to(tl.int64) * HIDDEN + columns
    if PDL:
        tl.extra.cuda.gdc_wait()
    if RELEASE:
        tl.extra.cuda.gdc_launch_dependents()
    row = tl.load(x + offsets, mask=inside, other=0.0).to(tl.float32)
    gain = tl.load(weight + columns, mask=inside, other=0.0).to(tl.float32)
    inverse_scale = 1.0 / tl.load(scale)
    y = row * tl.rsqrt(tl.sum(row * row) / HIDDEN + eps) * gain
    first = tl.clamp(y * inverse_scale, -LARGEST, LARGEST)
    tl.store(out + offsets, first.to(out.dtype.element_ty), mask=inside)
    if IS_MOE:
        second = tl.clamp(y * (1.0 / tl.load(scale + 1)), -LARGEST, LARGEST)
        tl.store(wide_out + offsets, y, mask=inside)
        tl.store(second_out + offsets, second.to(out.dtype.element_ty), mask=inside)


def launchers(hidden: int, eps: float, fp8: torch.dtype, pdl: bool = False) -> list[Function]:
    """What to tune over: each number of warps that leaves a thread between 2 and 128 elements."""
    block = triton.next_power_of_2(hidden)
    largest = torch.finfo(fp8).max
    options = {"launch_pdl": True} if pdl else {}  # Only NVIDIA's backend knows the name.

    def launch(warps: int, release: bool, x: Tensor, weight: Tensor, scale: Tensor, is_moe: bool) -> Any:
        out = torch.empty_like(x, dtype=fp8)
        wide, second = (
            (torch.empty_like(x, dtype=torch.float32), torch.empty_like(out)) if is_moe else (None, None)
        )
        rmsnorm_kernel[(x.shape[0],)](
            x,
            weight,
            scale,
            out,
            wide,
            second,
            eps,
            hidden,
            block,
            largest,
            is_moe,
            pdl,
            release,
            num_warps=warps,
            **options,
        )
        return (wide, out, second) if is_moe else out

    choices = [warps for warps in (1, 2, 4, 8, 16) if 2 <= block // (32 * warps) <= 128] or [1]
    releases = [False, True] if pdl else [False]  # Releasing early slows a launch of many small blocks.
    return [partial(launch, warps, release) for warps in choices for release in releases]


@triton.jit  # type: ignore[untyped-decorator]
def cast_kernel(x: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets, mask=offsets < count).to(tl.float32)
    tl.store(out + offsets, values.to(out.dtype.element_ty), mask=offsets < count)


def cast_launchers(fp8: torch.dtype) -> list[Function]:
    """Small blocks spread a short input over the GPU, and large ones keep more loads in flight."""

    def launch(block: int, warps: int, x: Tensor, *_: object) -> Tensor:
        out = torch.empty_like(x, dtype=fp8)
        cast_kernel[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), block, num_warps=warps)
        return out

    return [partial(launch, *shape) for shape in ((512, 2), (1024, 4), (2048, 4), (4096, 8), (4096, 4))]

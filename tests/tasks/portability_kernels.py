"""The Triton kernels of `portability.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def copy(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, mask=offsets < n), mask=offsets < n)


def launch_copy(x, block=1024, dtype=None, **options):
    out = torch.empty_like(x, dtype=dtype)
    copy[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), block, **options)
    return out


@triton.jit
def tile(a, b, out, k, STAGES: tl.constexpr):
    """Each stage holds 32 KiB of operands."""
    rows, depth = tl.arange(0, 64), tl.arange(0, 128)
    total = tl.zeros((64, 64), tl.float32)
    for start in tl.range(0, k, 128, num_stages=STAGES):
        left = tl.load(a + rows[:, None] * k + start + depth[None, :])
        total += tl.dot(left, tl.load(b + (start + depth[:, None]) * 64 + rows[None, :]))
    tl.store(out + rows[:, None] * 64 + rows[None, :], total)


# NVIDIA's pipeline buffers every stage, and AMD's one fewer.
def stages(kib):
    return kib // 32 + bool(torch.version.hip)


def launch_tile(kernel, x, **options):
    a = x.new_empty(64, 1024, dtype=torch.float16)
    return kernel[(1,)](a, a, x, 1024, **options)


@triton.jit
def ptx(x):
    at = x + tl.arange(0, 256)
    tl.store(
        at, tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=r,r", [tl.load(at)], tl.float32, True, 1)
    )


@triton.jit
def asserts(x, ON_AMD: tl.constexpr):
    tl.static_assert(ON_AMD)


@triton.jit
def describes(x):
    blocks = tl.make_tensor_descriptor(x, [64, 64], [64, 1], [16, 16])
    blocks.store([0, 0], blocks.load([16, 0]))

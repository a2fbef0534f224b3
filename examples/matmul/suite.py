"""A Triton product whose deepest pipeline fits an H100 and an MI350X, but not an MI300X.

kernelyard test suite.py --compile-for gfx942,gfx950,sm_90
"""

import torch
import triton
import triton.language as tl

from kernelyard import Suite

suite = Suite("matmul", params={"n": [4096], "stages": [2, 4]})
TILE = 128


@triton.jit
def matmul(a, b, out, n, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, DEPTH):
        depth = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * n + depth[None, :])
        total = tl.dot(left, tl.load(b + depth[:, None] * n + columns), total)
    tl.store(out + rows * n + columns, total)


@suite.inputs
def inputs(n, device):
    assert n % TILE == 0, "the kernel has no masks"
    return [torch.randn(n, n, device=device, dtype=torch.float16) for _ in "ab"]


@suite.reference
def reference(a, b):
    return (a.float() @ b.float()).half()


@suite.setup("triton")
def with_triton(n, stages):
    def call(a, b):
        out = torch.empty_like(a)
        matmul[n // TILE, n // TILE](a, b, out, n, TILE, DEPTH=64, num_warps=8, num_stages=stages)
        return out

    return call

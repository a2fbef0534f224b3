"""A Triton softmax against PyTorch's. It needs Triton, which PyTorch's GPU builds bring.

kernelyard bench suite.py
"""

import torch
import triton
import triton.language as tl

from kernelyard import Suite

suite = Suite(
    "softmax",
    params={"columns": [1000, 4096], "rows": [16, 1024, 8192]},
    cpu_params={"columns": [100], "rows": [2]},  # With --env TRITON_INTERPRET=1.
)


@triton.jit
def softmax_row(x, out, columns, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    offsets = tl.program_id(0).to(tl.int64) * columns + lanes
    row = tl.load(x + offsets, mask=lanes < columns, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + offsets, weights / tl.sum(weights, axis=0), mask=lanes < columns)


@suite.inputs
def inputs(rows, columns, device):
    return (torch.randn(rows, columns, device=device),)


@suite.reference
def reference(x):
    return x.double().softmax(dim=-1).float()


@suite.impl("triton")
def with_triton(x):
    rows, columns = x.shape
    out = torch.empty_like(x)
    softmax_row[(rows,)](x, out, columns, BLOCK=triton.next_power_of_2(columns))
    return out


@suite.impl("torch")
def with_torch(x):
    return x.softmax(dim=-1)


@suite.cost
def cost(rows, columns):
    return {"bytes": 8 * rows * columns}

"""A kernel that needs many registers, which docs/why.md slows down and repairs. It needs a GPU.

kernelyard bench suite.py
"""

import torch

from kernelyard import Suite, load_kernels

kernels = load_kernels("norm.cu")
suite = Suite("column_norm", params={"width": [1 << 18]})


@suite.inputs
def inputs(width, device):
    return (torch.randn(64, width, device=device),)


@suite.reference
def reference(x):
    return x * x.square().mean(0).rsqrt()


@suite.impl("norm.cu")
def column_norm(x):
    y = torch.empty_like(x)
    kernels.normalise[x.shape[1] // 256, 256](x, y, x.shape[1])
    return y

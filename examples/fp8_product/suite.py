"""An fp8 product over the layers of Llama 3 8B, with the weights packed beforehand.

kernelyard bench suite.py
"""

import torch

from kernelyard import Suite
from kernelyard.ops import fp8_dtype

LAYERS = [
    {"layer": "qkv", "n": 6144, "k": 4096},
    {"layer": "out", "n": 4096, "k": 4096},
    {"layer": "gate_up", "n": 28672, "k": 4096},
    {"layer": "down", "n": 4096, "k": 14336},
]
suite = Suite("fp8 product", params={"tokens": [16, 4096]}, cpu_params={"tokens": [16]}, cases=LAYERS)


@suite.inputs
def inputs(tokens, n, k, device):
    x, weight = (torch.randn(shape, device=device).to(fp8_dtype(device)) for shape in ((tokens, k), (k, n)))
    x_scale, weight_scale = (0.5 + torch.rand((), device=device) for _ in range(2))
    return x, weight, x_scale, weight_scale


@suite.reference
def reference(x, weight, x_scale, weight_scale):
    return (x.float() @ weight.float() * x_scale * weight_scale).bfloat16()


def column_major(x, weight, *scales):
    return x, weight.T.contiguous().T, *scales


@suite.impl("packed", prepare=column_major)
def packed(x, weight, x_scale, weight_scale):
    return torch._scaled_mm(x, weight, x_scale, weight_scale, out_dtype=torch.bfloat16)


@suite.impl("packs in each call")
def packs_in_each_call(*arguments):
    return packed(*column_major(*arguments))


@suite.cost
def cost(tokens, n, k):
    return {"bytes": tokens * k + k * n + 2 * tokens * n, "flops": 2 * tokens * n * k}

"""Causal attention, forward alone and with its backward pass.

kernelyard bench suite.py
"""

from functools import partial

import torch
import torch.nn.functional as F

from kernelyard import Suite

BATCH, HEADS, HEAD_SIZE = 2, 16, 64

suite = Suite(
    "attention", params={"length": [1024, 4096], "backward": [False, True]}, cpu_params={"length": [64]}
)


@suite.inputs
def inputs(length, backward, device):
    draw = partial(torch.randn, BATCH, HEADS, length, HEAD_SIZE, device=device, dtype=torch.bfloat16)
    q, k, v = (draw(requires_grad=backward) for _ in range(3))
    return q, k, v, draw() if backward else None


def with_gradients(out, q, k, v, out_gradient):
    return out if out_gradient is None else (out, *torch.autograd.grad(out, (q, k, v), out_gradient))


@suite.reference
def reference(q, k, v, out_gradient):
    scores = q.float() @ k.float().mT / HEAD_SIZE**0.5
    future = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1)
    out = scores.masked_fill(future, -torch.inf).softmax(-1) @ v.float()
    return with_gradients(out.bfloat16(), q, k, v, out_gradient)


@suite.impl("fused")
def fused(q, k, v, out_gradient):
    return with_gradients(F.scaled_dot_product_attention(q, k, v, is_causal=True), q, k, v, out_gradient)


@suite.cost
def cost(length, backward):
    products = 7 if backward else 2  # The mask halves each.
    return {"flops": products * BATCH * HEADS * length**2 * HEAD_SIZE}

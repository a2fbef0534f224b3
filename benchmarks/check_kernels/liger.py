"""Liger-Kernel's Triton kernels, written against liger-kernel 0.8.7. Many gradients overwrite an argument."""

from functools import partial

import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from torch import bfloat16, float16, float32

from . import stray
from .faults import dropped_tile, scaled, stale_last_row
from .kernel import IGNORED, Kernel, backward, gains, joined, labels, leaves, normal, precisely

EPS = 1e-6
TOKENS, HIDDEN, INNER, VOCABULARY = 1000, 2048, 5504, 32000


def rms_norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt() * weight


def liger_rms_norm(x, weight, eps=EPS):
    return LigerRMSNormFunction.apply(x, weight, eps)


def layer_norm(x, weight, bias):
    return rms_norm(x - x.mean(-1, keepdim=True), weight) + bias


def liger_layer_norm(x, weight, bias):
    return LigerLayerNormFunction.apply(x, weight, bias, EPS)


def swiglu(gate, up):
    return F.silu(gate) * up


def geglu(gate, up):
    return F.gelu(gate, approximate="tanh") * up


def rope_inputs(device, size=128):
    """Queries and keys of [batch, length, heads, size], and the tables from a random first position."""
    positions = torch.arange(TOKENS, device=device) + torch.randint(4096, (1,), device=device)
    angles = positions[None, :, None] * 10000 ** (-torch.arange(0, size, 2, device=device) / size)
    tables = (table.repeat(1, 1, 2).bfloat16() for table in (angles.cos(), angles.sin()))
    return *normal(bfloat16, (2, TOKENS, 8, size), (2, TOKENS, 2, size))(device), *tables


def rope(q, k, cos, sin):
    for x in (q, k):
        first, second = x.float().chunk(2, -1)
        x.copy_(x.float() * cos[:, :, None] + torch.cat([-second, first], -1) * sin[:, :, None])


def liger_rope(q, k, cos, sin):
    LigerRopeFunction.apply(q.transpose(1, 2), k.transpose(1, 2), cos, sin)


def liger_cross_entropy(logits, target, reduction="mean"):
    return LigerCrossEntropyFunction.apply(logits, target, None, IGNORED, 0.0, 0.0, reduction)[0]


def mean_over_padding(logits, target):
    return liger_cross_entropy(logits, target, "sum") / len(target)


def linear_cross_entropy(x, weight, target, reduction="mean"):
    return F.cross_entropy(x @ weight.T, target, reduction=reduction)


def liger_linear_cross_entropy(x, weight, target, reduction="mean"):
    """Liger's loss is float32, but comes from logits in the inputs' dtype, so it is rounded to that."""
    options = None, None, IGNORED, 0.0, 0.0, reduction
    return LigerFusedLinearCrossEntropyFunction.apply(x, weight, target, *options)[0].to(x.dtype)


def loss_scale(device):
    return ((0.5 + torch.rand((), device=device)).bfloat16(),)


def norm_inputs(dtype, scale=1.0):
    return joined(normal(dtype, (TOKENS, HIDDEN), scale=scale), gains(dtype, HIDDEN))


def layer_norm_inputs(dtype):
    return joined(norm_inputs(dtype), normal(dtype, (HIDDEN,), scale=0.1))


def activations(dtype, count):
    return normal(dtype, *count * [(TOKENS, INNER)])


liger_swiglu, liger_geglu = LigerSiLUMulFunction.apply, LigerGELUMulFunction.apply
logits = normal(bfloat16, (TOKENS, VOCABULARY), scale=2)
head = joined(normal(bfloat16, (TOKENS, HIDDEN)), normal(bfloat16, (VOCABULARY, HIDDEN), scale=0.02))

KERNELS = [
    Kernel(
        "liger rms_norm bf16",
        norm_inputs(bfloat16, scale=0.02),  # The size of embeddings, at which epsilon matters.
        precisely(rms_norm),
        liger_rms_norm,
        {
            "epsilon of 1e-5": partial(liger_rms_norm, eps=1e-5),
            "last row stale": stale_last_row(liger_rms_norm),
            "memory: unused read before the weight": stray.unused_read(liger_rms_norm, 1, before=True),
        },
    ),
    Kernel(
        "liger rms_norm backward bf16",
        joined(leaves(norm_inputs(bfloat16)), normal(bfloat16, (TOKENS, HIDDEN))),
        precisely(backward(rms_norm)),
        backward(liger_rms_norm),
        {"weight's gradient 2% too small": scaled(backward(liger_rms_norm), 0.98, 1)},
        scratch=(2,),
    ),
    Kernel(
        "liger layer_norm fp32",
        layer_norm_inputs(float32),
        precisely(layer_norm),
        liger_layer_norm,
        {
            "variance over n - 1": lambda x, weight, bias: liger_layer_norm(
                x, weight * (1 - 1 / HIDDEN) ** 0.5, bias
            )
        },
    ),
    Kernel(
        "liger layer_norm backward fp16",
        joined(leaves(layer_norm_inputs(float16)), normal(float16, (TOKENS, HIDDEN))),
        precisely(backward(layer_norm)),
        backward(liger_layer_norm),
    ),
    Kernel(
        "liger swiglu backward bf16",
        joined(leaves(activations(bfloat16, 2)), activations(bfloat16, 1)),
        precisely(backward(swiglu)),
        backward(liger_swiglu),
        {"tile dropped": dropped_tile(backward(liger_swiglu), 1)},
        scratch=(0, 1),
    ),
    Kernel(
        "liger geglu bf16",
        activations(bfloat16, 2),
        precisely(geglu),
        liger_geglu,
        {"SiLU for GELU": liger_swiglu},
    ),
    Kernel(
        "liger rope bf16",
        rope_inputs,
        rope,
        liger_rope,
        {"positions off by one": lambda q, k, cos, sin: liger_rope(q, k, cos.roll(1, 1), sin.roll(1, 1))},
        writes=(0, 1),
    ),
    Kernel(
        "liger cross_entropy backward bf16",
        joined(leaves(logits), labels(TOKENS, VOCABULARY), loss_scale),
        precisely(backward(F.cross_entropy)),
        backward(liger_cross_entropy),
        {"mean counts the padding": backward(mean_over_padding)},
        scratch=(0,),
    ),
    Kernel(
        "liger fused_linear_cross_entropy bf16",
        joined(head, labels(TOKENS, VOCABULARY)),
        precisely(partial(linear_cross_entropy, reduction="none")),
        partial(liger_linear_cross_entropy, reduction="none"),
    ),
    Kernel(
        "liger fused_linear_cross_entropy backward bf16",
        joined(leaves(head), labels(TOKENS, VOCABULARY), loss_scale),
        precisely(backward(linear_cross_entropy)),
        backward(liger_linear_cross_entropy),
        {"weight's gradient 2% too large": scaled(backward(liger_linear_cross_entropy), 1.02, 1)},
    ),
]

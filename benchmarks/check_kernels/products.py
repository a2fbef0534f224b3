"""cuBLAS's matrix products and cuDNN's convolutions, as PyTorch calls them."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import bfloat16, float8_e4m3fn, float16, float32

from . import stray
from .faults import TILE, accumulated_into_empty, dropped_tile, scaled, unwritten_last_row, zeroed
from .kernel import Kernel, backward, joined, leaves, normal, precisely

FP8_MAX = 448.0


def without_last_terms(count):
    return lambda a, b: a[..., :-count] @ b[..., :-count, :]


def rounded_between_tiles(a, b):
    """Keeps the running sum in the inputs' dtype."""
    total = a.new_zeros(len(a), b.shape[1])
    for left, right in zip(a.split(TILE, 1), b.split(TILE), strict=True):
        total.addmm_(left, right)
    return total


def in_half_precision(a, b):
    """Rounds the inputs to 11 bits, as TF32 does."""
    return a.half().float() @ b.half().float()


def uneven_inputs(device):
    """The product's rows span four orders of magnitude, and so do its columns."""
    a, b = normal(float32, (1024, 2048), (2048, 1024))(device)
    rows, columns = 10 ** (4 * torch.rand(2, 1024, device=device) - 2)
    return (a * rows[:, None]).bfloat16(), (b * columns).bfloat16()


def fp8_inputs(by_row):
    def quantised(x):
        scale = (x.abs().amax(1, keepdim=True) if by_row else x.abs().max()) / FP8_MAX
        return (x / scale).clamp(-FP8_MAX, FP8_MAX).to(float8_e4m3fn), scale

    def inputs(device):
        x, weight = normal(float32, (1024, 4096), (2048, 4096))(device)
        return *quantised(x), *quantised(0.02 * weight)

    return inputs


def dequantised_linear(x, x_scale, weight, weight_scale):
    return (x * x_scale) @ (weight * weight_scale).T


def fp8_linear(x, x_scale, weight, weight_scale, fast=False):
    return torch._scaled_mm(x, weight.T, x_scale, weight_scale.t(), out_dtype=bfloat16, use_fast_accum=fast)


def without_tf32(function):
    def run(*arguments):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return function(*arguments)

    return run


def convolution(name, inputs, function, faults=None):
    faults = {fault: without_tf32(run) for fault, run in (faults or {}).items()}
    return Kernel(name, inputs, without_tf32(precisely(function)), without_tf32(function), faults)


def layer(dtype, x, weight):
    """Inputs: activations, a weight that keeps their size, and a bias."""
    fan_in = torch.Size(weight[1:]).numel()
    return joined(
        normal(dtype, x), normal(dtype, weight, scale=fan_in**-0.5), normal(dtype, weight[:1], scale=0.1)
    )


def channels_last(inputs):
    return lambda device: tuple(
        x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs(device)
    )


conv2d = partial(F.conv2d, padding=1)
depthwise = partial(F.conv2d, padding=3, groups=96)
fast_fp8_linear = partial(fp8_linear, fast=True)

KERNELS = [
    Kernel(
        "matmul fp16",
        normal(float16, (2048, 4096), (4096, 2048)),
        precisely(torch.matmul),
        torch.matmul,
        {
            "tile dropped": dropped_tile(torch.matmul),
            "last term of K dropped": without_last_terms(1),
            "memory: write after the result": stray.write_outside_result(torch.matmul),
        },
    ),
    Kernel(
        "matmul fp32",
        normal(float32, (1000, 1500), (1500, 900)),
        precisely(torch.matmul),
        torch.matmul,
        {
            "inputs rounded to 11 bits": in_half_precision,
            "memory: unmasked tail": stray.unmasked_tail(torch.matmul),
        },
    ),
    Kernel(
        "linear bf16 bias",
        layer(bfloat16, (1000, 4096), (3072, 4096)),
        precisely(F.linear),
        F.linear,
        {
            "bias missing": lambda x, weight, bias: F.linear(x, weight),
            "2% too large": scaled(F.linear, 1.02),
            "memory: used read after the bias": stray.used_read(F.linear, 2),
        },
    ),
    Kernel(
        "linear bf16 skinny",
        layer(bfloat16, (3, 4096), (11008, 4096)),
        precisely(F.linear),
        F.linear,
        {"memory: last row unwritten": unwritten_last_row(F.linear)},
    ),
    Kernel(
        "matmul fp16 batched",
        normal(float16, (24, 197, 64), (24, 64, 197)),
        precisely(torch.matmul),
        torch.matmul,
        {"last column dropped": zeroed(torch.matmul, (..., -1))},
    ),
    Kernel(
        "matmul bf16 long K",
        normal(bfloat16, (128, 65536), (65536, 128)),
        precisely(torch.matmul),
        torch.matmul,
        {
            "last tile of K dropped": without_last_terms(TILE),
            "sum kept in bf16": rounded_between_tiles,
            "memory: accumulation into torch.empty": accumulated_into_empty(torch.matmul),
        },
    ),
    Kernel(
        "matmul bf16 uneven",
        uneven_inputs,
        precisely(torch.matmul),
        torch.matmul,
        {"tile dropped": dropped_tile(torch.matmul)},
    ),
    Kernel(
        "linear fp8 row scales",
        fp8_inputs(by_row=True),
        precisely(dequantised_linear, bfloat16),
        fp8_linear,
        {"scales off by one row": lambda x, scale, *weight: fp8_linear(x, scale.roll(1, 0), *weight)},
    ),
    Kernel("linear fp8", fp8_inputs(by_row=False), precisely(dequantised_linear, bfloat16), fp8_linear),
    Kernel(
        "linear fp8 fast accumulation",
        fp8_inputs(by_row=False),
        precisely(dequantised_linear, bfloat16),
        fast_fp8_linear,
        {"2% too small": scaled(fast_fp8_linear, 0.98)},
    ),
    convolution(
        "conv2d fp32",
        layer(float32, (4, 64, 56, 56), (64, 64, 3, 3)),
        conv2d,
        {"padding wraps around": lambda x, *rest: F.conv2d(F.pad(x, (1, 1, 1, 1), mode="circular"), *rest)},
    ),
    convolution(
        "conv2d fp16 channels last",
        channels_last(layer(float16, (8, 128, 28, 28), (256, 128, 3, 3))),
        conv2d,
        {"bias missing": lambda x, weight, bias: conv2d(x, weight)},
    ),
    convolution(
        "conv2d backward bf16",
        joined(leaves(layer(bfloat16, (8, 64, 28, 28), (128, 64, 3, 3))), normal(bfloat16, (8, 128, 28, 28))),
        backward(conv2d),
        {"weight's gradient 2% too large": scaled(backward(conv2d), 1.02, 1)},
    ),
    convolution(
        "conv2d bf16 depthwise",
        layer(bfloat16, (4, 96, 56, 56), (96, 1, 7, 7)),
        depthwise,
        {"last row dropped": zeroed(depthwise, (-1, -1, -1))},
    ),
    convolution(
        "conv3d fp16 strided",
        layer(float16, (2, 32, 15, 31, 31), (64, 32, 3, 3, 3)),
        partial(F.conv3d, stride=2, padding=1),
    ),
]

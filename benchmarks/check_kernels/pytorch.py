"""PyTorch's norms, softmax, losses, scans, FFT and fused optimizer."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import bfloat16, complex64, float16, float32

from . import stray
from .faults import scaled, zeroed
from .kernel import Kernel, backward, gains, joined, labels, leaves, normal, precisely, widened

ADAMW = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.95, "weight_decay": 0.1, "eps": 1e-8}


def layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def softmax_over_padding(x):
    """The zeros that fill a row up to a power of two take part."""
    size = x.shape[-1]
    return F.pad(x, (0, (1 << size.bit_length()) - size)).softmax(-1)[:, :size].contiguous()


def cumsum_without_carry(x):
    return torch.cat([block.cumsum(-1) for block in x.split(8192, -1)], -1)


def adamw_inputs(dtype, shape=(1000, 1024)):
    """A weight, its gradient, the two moments and the step's number, early in training."""

    def inputs(device):
        weight, gradient, mean = normal(float32, shape, shape, shape)(device)
        square = 0.5 + torch.rand(shape, device=device)
        state = 0.02 * weight, 1e-3 * gradient, 3e-4 * mean, 1e-6 * square
        return *(x.to(dtype) for x in state), torch.randint(10, 30, (1,), device=device).float()

    return inputs


def adamw(weight, gradient, mean, square, step):
    w, g, m, v, t = (widened(x, weight.dtype) for x in (weight, gradient, mean, square, step))
    lr, beta1, beta2, decay, eps = ADAMW.values()
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    direction = m / (1 - beta1**t) / ((v / (1 - beta2**t)).sqrt() + eps)
    weight.copy_(w - lr * (direction + decay * w))
    mean.copy_(m)
    square.copy_(v)


def fused_adamw(weight, gradient, mean, square, step, **changes):
    options = ADAMW | changes
    torch._fused_adamw_(
        [weight], [gradient], [mean], [square], [], [step], amsgrad=False, maximize=False, **options
    )


softmax = partial(torch.softmax, dim=-1)
cumsum = partial(torch.cumsum, dim=-1)
cross_entropy = partial(F.cross_entropy, reduction="none")

KERNELS = [
    Kernel(
        "layer_norm backward bf16",
        joined(
            leaves(joined(normal(bfloat16, (2000, 4096)), gains(bfloat16, 4096), normal(bfloat16, (4096,)))),
            normal(bfloat16, (2000, 4096)),
        ),
        precisely(backward(layer_norm)),
        backward(layer_norm),
        {
            "bias's gradient 2% too large": scaled(backward(layer_norm), 1.02, 2),
            "memory: write before the weight's gradient": stray.write_outside_result(
                backward(layer_norm), before=True, output=1
            ),
        },
    ),
    Kernel(
        "softmax fp16",
        normal(float16, (2048, 1000), scale=2),
        precisely(softmax),
        softmax,
        {
            "padding unmasked": softmax_over_padding,
            "memory: unused read after the input": stray.unused_read(softmax, 0),
        },
    ),
    Kernel(
        "cross_entropy backward bf16",
        joined(leaves(normal(bfloat16, (512, 32000), scale=2)), labels(512, 32000), normal(bfloat16, (512,))),
        precisely(backward(cross_entropy)),
        backward(cross_entropy),
        {"padding not ignored": backward(lambda logits, target: cross_entropy(logits, target.clamp(min=0)))},
    ),
    Kernel(
        "cumsum fp32",
        normal(float32, (64, 10000)),
        precisely(cumsum),
        cumsum,
        {"exclusive": lambda x: cumsum(x) - x, "carry between blocks lost": cumsum_without_carry},
    ),
    Kernel(
        "rfft fp32",
        normal(float32, (256, 3000)),
        precisely(torch.fft.rfft, complex64),
        torch.fft.rfft,
        {"highest frequency dropped": zeroed(torch.fft.rfft, (..., -1))},
    ),
    Kernel(
        "fused adamw fp32",
        adamw_inputs(float32),
        adamw,
        fused_adamw,
        {
            "weight decay missing": partial(fused_adamw, weight_decay=0.0),
            "step off by one": lambda *arguments: fused_adamw(*arguments[:-1], arguments[-1] - 1),
            "memory: write after the weight": stray.write_outside_argument(fused_adamw, 0),
        },
        writes=(0, 2, 3),
    ),
    Kernel(
        "fused adamw bf16",
        adamw_inputs(bfloat16),
        adamw,
        fused_adamw,
        {"weight not updated": partial(fused_adamw, lr=0.0)},
        writes=(0, 2, 3),
    ),
]

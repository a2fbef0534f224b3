"""Each of PyTorch's attention backends. Shapes are [batch, heads, length, size], unless they say not."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import bfloat16, float16
from torch.nn.attention import SDPBackend, sdpa_kernel

from .faults import TILE, dropped_tile, scaled, stale_last_row, swapped_heads, zeroed
from .kernel import Kernel, backward, joined, leaves, normal, precisely

BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}


def attention(q, k, v, bias=None, causal=False):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if bias is not None:
        scores = scores + bias
    if causal:
        scores = scores.masked_fill(~visible(q), -torch.inf)
    return scores.softmax(-1) @ v


def visible(q, ahead=0, window=None):
    """Which keys each query sees."""
    length = q.shape[-2]
    mask = torch.ones(length, length, dtype=torch.bool, device=q.device).tril(ahead)
    return mask if window is None else mask.triu(1 - window)


def sdpa(backend, **options):
    def run(*arguments):
        with sdpa_kernel(BACKENDS[backend]):
            return F.scaled_dot_product_attention(*arguments, **options)

    return run


def length_first(function):
    """`function` on tensors of [batch, length, heads, size]."""
    return lambda *arguments: function(*(x.transpose(1, 2) for x in arguments)).transpose(1, 2)


def masked(**options):
    """A wrong mask, through the backend that takes any."""
    return lambda q, k, v: sdpa("efficient")(q, k, v, visible(q, **options))


def without_last_keys(run, count):
    return lambda q, k, v: run(q, k[:, :, :-count], v[:, :, :-count])


def with_padding_keys(run):
    """The zeros that fill the last tile of keys take part in the softmax."""
    return lambda q, k, v: run(q, *(F.pad(x, (0, 0, 0, -x.shape[2] % TILE)) for x in (k, v)))


def interleaved_groups(q, k, v):
    """Head h takes the keys of h % groups, and not of h // (heads / groups)."""
    times = q.shape[1] // k.shape[1]
    return sdpa("flash", is_causal=True)(q, k.repeat(1, times, 1, 1), v.repeat(1, times, 1, 1))


def entry(backend, dtype, shape, *, causal=False, gradients=False, faults=lambda run: {}):
    inputs = normal(dtype, shape, shape, shape)
    reference, run = partial(attention, causal=causal), sdpa(backend, is_causal=causal)
    if gradients:
        inputs = joined(leaves(inputs), normal(dtype, shape))
        reference, run = backward(reference), backward(run)
    words = [backend, "causal " * causal + "attention" + " backward" * gradients]
    words += ["bf16" if dtype == bfloat16 else "fp16", f"{shape[2]}x{shape[3]}"]
    return Kernel(" ".join(words), inputs, precisely(reference), run, faults(run))


KERNELS = [
    entry(
        "flash",
        bfloat16,
        (2, 4, 1000, 64),
        faults=lambda run: {
            "last partial tile of keys dropped": without_last_keys(run, 1000 % TILE),
            "padding keys unmasked": with_padding_keys(run),
        },
    ),
    entry(
        "flash",
        bfloat16,
        (1, 2, 8192, 128),
        causal=True,
        faults=lambda run: {
            "2% too large": scaled(run, 1.02),
            "tile dropped": dropped_tile(run),
            "sees one key ahead": masked(ahead=1),
            "window of 4096": masked(window=4096),
        },
    ),
    entry("flash", float16, (2, 4, 2048, 128), gradients=True),
    entry(
        "flash",
        bfloat16,
        (1, 2, 8192, 64),
        causal=True,
        gradients=True,
        faults=lambda run: {"dq 2% too large": scaled(run, 1.02), "tile of dv dropped": dropped_tile(run, 2)},
    ),
    entry(
        "efficient",
        float16,
        (1, 2, 8192, 64),
        faults=lambda run: {"last tile of keys dropped": without_last_keys(run, TILE)},
    ),
    entry(
        "efficient",
        bfloat16,
        (2, 4, 1537, 128),
        causal=True,
        faults=lambda run: {"last row stale": stale_last_row(run)},
    ),
    entry("efficient", bfloat16, (1, 2, 4096, 128), gradients=True),
    entry(
        "efficient",
        float16,
        (2, 4, 1000, 64),
        causal=True,
        gradients=True,
        faults=lambda run: {
            "last partial tile of dk dropped": zeroed(run, (..., slice(960, None), slice(None)), 1),
            "sees one key ahead": backward(masked(ahead=1)),
        },
    ),
    entry(
        "cudnn",
        bfloat16,
        (1, 4, 4096, 128),
        faults=lambda run: {"softmax scale 2% too large": sdpa("cudnn", scale=1.02 * 128**-0.5)},
    ),
    entry(
        "cudnn",
        float16,
        (2, 4, 1000, 64),
        causal=True,
        faults=lambda run: {"heads swapped": swapped_heads(run, 1)},
    ),
    entry("cudnn", float16, (2, 4, 2048, 64), gradients=True),
    entry(
        "cudnn",
        bfloat16,
        (1, 2, 8192, 128),
        causal=True,
        gradients=True,
        faults=lambda run: {"dk 2% too small": scaled(run, 0.98, 1)},
    ),
    entry("math", float16, (2, 4, 777, 128)),
    entry("math", bfloat16, (1, 1, 8192, 64), causal=True),
    entry("math", bfloat16, (2, 4, 1000, 64), gradients=True),
    entry("math", float16, (1, 4, 2048, 128), causal=True, gradients=True),
    Kernel(
        "flash causal attention bf16 grouped queries",
        normal(bfloat16, (1, 8, 2048, 128), (1, 2, 2048, 128), (1, 2, 2048, 128)),
        precisely(partial(attention, causal=True)),
        sdpa("flash", is_causal=True, enable_gqa=True),
        {"groups interleaved": interleaved_groups},
    ),
    Kernel(
        "flash causal attention bf16 length first",
        normal(bfloat16, *3 * [(2, 2000, 4, 128)]),
        precisely(length_first(partial(attention, causal=True))),
        length_first(sdpa("flash", is_causal=True)),
        {"window of 1024": length_first(masked(window=1024))},
    ),
    Kernel(
        "efficient attention bf16 bias",
        joined(normal(bfloat16, *3 * [(2, 4, 1024, 64)]), normal(bfloat16, (1, 4, 1024, 1024), scale=0.5)),
        precisely(attention),
        sdpa("efficient"),
        {"bias missing": lambda q, k, v, bias: sdpa("efficient")(q, k, v)},
    ),
]

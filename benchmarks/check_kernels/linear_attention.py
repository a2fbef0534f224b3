"""flash-linear-attention's Triton kernels, written against fla-core 0.6.2.

Shapes are [batch, length, heads, size]. The references unroll each recurrence into a masked product. The
library refuses the gated chunked kernels' gradients on Hopper with Triton 3.4 to 3.7.0, so those are absent.
"""

import torch
import torch.nn.functional as F
from fla.ops.delta_rule import chunk_delta_rule
from fla.ops.gated_delta_rule import chunk_gated_delta_rule
from fla.ops.gla import fused_recurrent_gla
from fla.ops.simple_gla import chunk_simple_gla
from torch import bfloat16, float32

from .faults import scaled, swapped_heads, zeroed
from .kernel import Kernel, backward, joined, leaves, normal, precisely

LONG, SHORT = (2, 1000, 4, 128), (2, 256, 4, 64)


def decays(g):
    """What is left at step t of a value from step s, as [batch, heads, ..., t, s], for gates' logarithms."""
    total = g.cumsum(1).movedim(1, -1)
    future = torch.ones(2 * total.shape[-1:], dtype=torch.bool, device=g.device).triu(1)
    return (total[..., :, None] - total[..., None, :]).masked_fill(future, -torch.inf).exp()


def products(a, b):
    return torch.einsum("bthd,bshd->bhts", a, b)


def mixed(scores, v, size):
    return (scores @ v.transpose(1, 2)).transpose(1, 2).contiguous() * size**-0.5


def simple_gla(q, k, v, g):
    """S ← exp(g) S + k vᵀ and o = Sᵀ q, with one gate for each head."""
    return mixed(products(q, k) * decays(g), v, q.shape[-1])


def gla(q, k, v, g):
    """As `simple_gla`, with a gate for each channel of the keys."""
    terms = q.movedim(1, -1)[..., :, None] * k.movedim(1, -1)[..., None, :]
    return mixed((terms * decays(g)).sum(2), v, q.shape[-1])


def gated_delta_rule(q, k, v, g, beta):
    """As `simple_gla`, storing u = beta (v - exp(g) Sᵀ k) for v. All the u solve one triangular system."""
    system = (products(k * beta[..., None], k) * decays(g)).tril(-1)
    wanted = (v * beta[..., None]).transpose(1, 2)
    u = torch.linalg.solve_triangular(system, wanted, upper=False, unitriangular=True)
    return simple_gla(q, k, u.transpose(1, 2), g)


def delta_rule(q, k, v, beta):
    return gated_delta_rule(q, k, v, torch.zeros_like(beta), beta)


def unit_qkv(shape):
    """Inputs: as DeltaNet makes them, through SiLU, with queries and keys of length one."""

    def inputs(device):
        q, k, v = (F.silu(x) for x in normal(float32, shape, shape, shape)(device))
        return tuple(x.bfloat16() for x in (F.normalize(q, dim=-1), F.normalize(k, dim=-1), v))

    return inputs


def gates(dtype, shape):
    return lambda device: ((F.logsigmoid(torch.randn(shape, device=device)) / 16).to(dtype),)


def betas(shape):
    return lambda device: (torch.randn(shape, device=device).sigmoid().bfloat16(),)


def output(kernel):
    """Leaves out the final state."""
    return lambda *arguments: kernel(*arguments)[0]


def state_lost_halfway(run):
    """Runs the halves as sequences of their own."""
    return lambda *arguments: run(*(x.unflatten(1, (2, -1)).flatten(0, 1) for x in arguments)).view_as(
        arguments[2]
    )


fla_simple_gla, fla_gla = output(chunk_simple_gla), output(fused_recurrent_gla)
fla_delta_rule, fla_gated_delta_rule = output(chunk_delta_rule), output(chunk_gated_delta_rule)
gla_inputs = joined(normal(bfloat16, SHORT, SHORT, SHORT), gates(bfloat16, SHORT))
delta_inputs = joined(unit_qkv(LONG), betas(LONG[:3]))

KERNELS = [
    Kernel(
        "fla chunk_simple_gla bf16",
        joined(normal(bfloat16, LONG, LONG, LONG), gates(float32, LONG[:3])),
        precisely(simple_gla),
        fla_simple_gla,
        {
            "state lost halfway": state_lost_halfway(fla_simple_gla),
            "gates off by one step": lambda q, k, v, g: fla_simple_gla(q, k, v, g.roll(1, 1)),
        },
    ),
    Kernel(
        "fla chunk_delta_rule bf16",
        delta_inputs,
        precisely(delta_rule),
        fla_delta_rule,
        {"last step dropped": zeroed(fla_delta_rule, (slice(None), -1))},
    ),
    Kernel(
        "fla chunk_delta_rule backward bf16",
        joined(leaves(delta_inputs), normal(bfloat16, LONG)),
        precisely(backward(delta_rule)),
        backward(fla_delta_rule),
        {"dv 2% too large": scaled(backward(fla_delta_rule), 1.02, 2)},
    ),
    Kernel(
        "fla chunk_gated_delta_rule bf16",
        joined(unit_qkv(LONG), gates(float32, LONG[:3]), betas(LONG[:3])),
        precisely(gated_delta_rule),
        fla_gated_delta_rule,
        {"2% too large": scaled(fla_gated_delta_rule, 1.02)},
    ),
    Kernel(
        "fla fused_recurrent_gla bf16",
        gla_inputs,
        precisely(gla),
        fla_gla,
        {"heads swapped": swapped_heads(fla_gla, 2)},
    ),
    Kernel(
        "fla fused_recurrent_gla backward bf16",
        joined(leaves(gla_inputs), normal(bfloat16, SHORT)),
        precisely(backward(gla)),
        backward(fla_gla),
    ),
]

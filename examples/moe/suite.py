"""A mixture of experts: route each token to its best two, and add up what they give.

kernelyard bench suite.py
"""

import torch

from kernelyard import Suite

CHOSEN = 2

suite = Suite(
    "mixture of experts",
    params={"tokens": [1, 8, 128], "experts": [32], "hidden": [1024]},
    cpu_params={"tokens": [8], "hidden": [64]},
)


@suite.inputs
def inputs(tokens, experts, hidden, device):
    x = torch.randn(tokens, hidden, device=device, dtype=torch.bfloat16)
    weights = torch.randn(experts, hidden, hidden, device=device, dtype=torch.bfloat16)
    return x, torch.randn(tokens, experts, device=device), weights


def route(logits):
    best, experts = logits.topk(CHOSEN)
    return best.softmax(-1), experts


@suite.reference
def reference(x, logits, weights):
    shares, experts = route(logits)
    return torch.einsum("tc,th,tcho->to", shares, x.float(), weights[experts].float()).bfloat16()


@suite.impl("chosen experts")
def chosen_experts(x, logits, weights):
    shares, experts = route(logits)
    outputs = (x[:, None, None] @ weights[experts]).squeeze(2)
    return (shares[..., None] * outputs).sum(1).bfloat16()


@suite.impl("every expert")
def every_expert(x, logits, weights):
    shares, experts = route(logits)
    gates = torch.zeros_like(logits).scatter(1, experts, shares)
    return (gates.T[..., None] * (x @ weights)).sum(0).bfloat16()


@suite.cost
def cost(x, logits, weights):
    """Only the experts that some token chose need be read, and that depends on the data."""
    used = len(route(logits)[1].unique())
    return {"bytes": used * weights[0].nbytes + 2 * x.nbytes, "flops": 2 * CHOSEN * x.numel() * x.shape[1]}

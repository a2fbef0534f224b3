"""RMSNorm to fp8 with a residual, and a scale that is static or chosen for each token or group."""

from typing import Any

import torch
from torch import Tensor

from kernelyard import ops
from kernelyard.ops import reference as pytorch
from kernelyard.suites.catalog import RMSNORM_QUANT
from kernelyard.suites.rmsnorm import EPS, SCALES
from kernelyard.suites.suite import Function, Suite

suite = Suite(
    RMSNORM_QUANT.name, RMSNORM_QUANT.params, cpu_params=RMSNORM_QUANT.cpu_params, writes=["residual"]
)


@suite.inputs
def inputs(
    hidden: int,
    batch: int,
    device: torch.device,
    dtype: str = "bfloat16",
    scale: str = "token",
    residual: bool = False,
) -> tuple[Tensor, Tensor, Tensor | str, Tensor | None]:
    x = torch.randn(batch, hidden, dtype=getattr(torch, dtype), device=device)
    weight = torch.randn(hidden, dtype=x.dtype, device=device)
    given = torch.tensor(SCALES[:1], device=device) if scale == "static" else scale
    return x, weight, given, torch.randn_like(x) if residual else None


@suite.reference
def reference(x: Tensor, weight: Tensor, scale: Any, residual: Tensor | None) -> tuple[Tensor, Tensor]:
    return pytorch.rmsnorm_quant(x, weight, EPS, scale, residual=residual)


@suite.cost
def cost(hidden: int, batch: int, scale: str = "token", residual: bool = False) -> dict[str, int]:
    scales = {"static": 0, "token": 1, "group": -(-hidden // pytorch.GROUP)}[scale]
    return {"bytes": batch * (hidden * (2 + 1 + (2 + 2) * residual) + 4 * scales) + 2 * hidden}


@suite.impl("kernelyard")
def kernelyard(x: Tensor, weight: Tensor, scale: Any, residual: Tensor | None) -> tuple[Tensor, Tensor]:
    return ops.rmsnorm_quant(x, weight, EPS, scale, residual=residual)


suite.impl("torch")(reference)


@suite.setup("torch_compile", default=False)
def torch_compile(residual: bool = False) -> Function:
    # Else it would normalise the sum before rounding it, and its scales would differ.
    options: dict[str, Any] = {"emulate_precision_casts": bool(residual)}
    return torch.compile(reference, fullgraph=True, dynamic=False, options=options)

"""The default table: RMSNorm, a static scale and conversion to fp8."""

from typing import Any

import torch
from torch import Tensor

from kernelyard import ops
from kernelyard.ops import reference as pytorch
from kernelyard.ops.fp8 import to_fp8
from kernelyard.suites.catalog import RMSNORM
from kernelyard.suites.suite import Function, Options, Skip, Suite, need_gpu

EPS = 1e-6
SCALES = (2.5, 5.0)

suite = Suite(RMSNORM.name, RMSNORM.params, cpu_params=RMSNORM.cpu_params)


@suite.inputs
def inputs(
    hidden: int, batch: int, device: torch.device, dtype: str = "bfloat16", is_moe: bool = False
) -> tuple[Tensor, Tensor, Tensor, bool]:
    x = torch.randn(batch, hidden, dtype=getattr(torch, dtype), device=device)
    weight = torch.randn(hidden, dtype=x.dtype, device=device)
    return x, weight, torch.tensor(SCALES[: 1 + is_moe], device=device), bool(is_moe)


@suite.reference
def reference(x: Tensor, weight: Tensor, scale: Tensor, is_moe: bool) -> Any:
    return pytorch.fused_rmsnorm_with_scale(x, weight, EPS, scale, is_moe)


@suite.cost
def cost(hidden: int, batch: int, is_moe: bool = False) -> dict[str, int]:
    written = 4 + 1 + 1 if is_moe else 1
    return {"bytes": batch * hidden * (2 + written) + 2 * hidden}


def unquantised_reference(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS) * weight.float()).to(x.dtype)


def unquantised_cost(hidden: int, batch: int) -> dict[str, int]:
    return {"bytes": batch * hidden * (2 + 2) + 2 * hidden}


UNQUANTISED = Options(reference=unquantised_reference, cost=unquantised_cost, differs="16-bit out, no scale")


@suite.impl("kernelyard")
def kernelyard(x: Tensor, weight: Tensor, scale: Tensor, is_moe: bool) -> Any:
    return ops.fused_rmsnorm_with_scale(x, weight, EPS, scale, is_moe)


@suite.setup("triton", requires="triton")
def triton(hidden: int, device: torch.device, pdl: bool = False) -> list[Function]:
    need_gpu(device)
    from kernelyard.suites.rmsnorm_triton import launchers

    return launchers(hidden, EPS, ops.fp8_dtype(device), pdl)


@suite.setup("torch", **UNQUANTISED)
def eager(hidden: int) -> Function:
    return lambda x, weight, *_: torch.nn.functional.rms_norm(x, (hidden,), weight, EPS)


@suite.setup("aiter", **(UNQUANTISED | {"requires": "aiter"}))
def aiter(device: torch.device) -> Function:
    need_gpu(device)
    from aiter import rms_norm

    return lambda x, weight, *_: rms_norm(x, weight, EPS)


@suite.setup("flashinfer", requires="flashinfer")
def flashinfer(device: torch.device, is_moe: bool = False, pdl: bool = False) -> Function:
    need_gpu(device)
    if is_moe:
        raise Skip("has no is_moe form")
    from flashinfer.norm import rmsnorm_quant

    fp8 = ops.fp8_dtype(device)

    def run(x: Tensor, weight: Tensor, *_: object) -> Tensor:
        out = torch.empty_like(x, dtype=fp8)
        rmsnorm_quant(out, x, weight, SCALES[0], EPS, enable_pdl=pdl)
        return out

    return run


@suite.setup("hpc", requires="hpc")
def hpc(hidden: int, device: torch.device, dtype: str = "bfloat16") -> Function:
    need_gpu(device)
    if dtype != "bfloat16" or hidden not in (5120, 4096, 320):
        raise Skip("takes only bfloat16 with hidden 5120, 4096 or 320")
    from hpc import fused_rmsnorm_with_scale

    return lambda x, weight, scale, is_moe: fused_rmsnorm_with_scale(x, weight, EPS, scale, is_moe)


@suite.setup("torch_compile", default=False)
def torch_compile() -> Function:
    return torch.compile(reference, fullgraph=True, dynamic=False)


@suite.setup(
    "cast",
    reference=lambda x, *_: to_fp8(x.float(), ops.fp8_dtype(x.device)),
    cost=lambda hidden, batch: {"bytes": batch * hidden * (2 + 1)},
    differs="only converts to fp8: the limit",
    requires="triton",
    default=False,
)
def cast(device: torch.device) -> list[Function]:
    need_gpu(device)
    from kernelyard.suites.rmsnorm_triton import cast_launchers

    return cast_launchers(ops.fp8_dtype(device))


# A graph of like kernels is the best case for it, so these implementations compare only with each other.
PDL = Options(differs="programmatic dependent launch", default=False)


def need_pdl(device: torch.device) -> None:
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (9, 0):
        raise Skip("needs an NVIDIA GPU from sm_90 on")


@suite.setup("kernelyard_pdl", **PDL)
def kernelyard_pdl(device: torch.device) -> Function:
    need_pdl(device)
    return lambda x, weight, scale, is_moe: ops.fused_rmsnorm_with_scale(x, weight, EPS, scale, is_moe, True)


@suite.setup("triton_pdl", **(PDL | {"requires": "triton"}))
def triton_pdl(hidden: int, device: torch.device) -> list[Function]:
    need_pdl(device)
    return triton(hidden, device, pdl=True)


@suite.setup("flashinfer_pdl", **(PDL | {"requires": "flashinfer"}))
def flashinfer_pdl(device: torch.device, is_moe: bool = False) -> Function:
    need_pdl(device)
    return flashinfer(device, is_moe, pdl=True)

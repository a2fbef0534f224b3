"""RMSNorm and conversion to fp8 in the forms that inference engines need."""

from typing import Any, Literal

import torch
from torch import Tensor

from kernelyard.ops import native, reference
from kernelyard.ops.fp8 import fp8_dtype
from kernelyard.ops.rmsnorm import check_arguments


def rmsnorm_quant(
    a: Tensor,
    weight: Tensor,
    eps: float = reference.FLOAT32_EPS,
    scale: Tensor | Literal["token", "group"] = "token",
    *,
    residual: Tensor | None = None,
    out: Tensor | None = None,
    pdl: bool = False,
) -> tuple[Tensor, Tensor]:
    """Computes `y = a * rsqrt(mean(a²) + eps) * weight` in float32, and converts `y / scale` to fp8.

    Args:
        a, weight, eps, pdl: As for `fused_rmsnorm_with_scale`.
        scale: One float32, on `a`'s device or the CPU. Or "token" or "group", to choose
            `max(|y|, 1e-10) / largest fp8` for each row, or for each 128 elements of a row.
        residual: Contiguous, with `a`'s shape, dtype and device. `residual += a` comes first, and the
            rounded sum then stands for `a`.
        out: Where to put the result: contiguous, with `a`'s shape and `fp8_dtype(a.device)`.

    Returns:
        The fp8 result and its scales, float32: the given one, `[..., 1]` or `[..., ceil(hidden / 128)]`.
    """
    if out is None:
        out = torch.empty_like(a, dtype=fp8_dtype(a.device), memory_format=torch.contiguous_format)
    if isinstance(scale, Tensor):
        _operator(a, weight, scale, residual, out, None, eps, pdl)
        return out, scale
    if scale not in ("token", "group"):
        raise RuntimeError(f'`scale` must be a tensor, "token" or "group", not {scale!r}')
    scales = a.new_empty((*a.shape[:-1], _groups(a) if scale == "group" else 1), dtype=torch.float32)
    _operator(a, weight, None, residual, out, scales, eps, pdl)
    return out, scales


def _groups(a: Tensor) -> int:
    return (a.shape[-1] + reference.GROUP - 1) // reference.GROUP if a.dim() else 1


def _check_written(name: str, tensor: Tensor, a: Tensor, dtype: torch.dtype, width: int) -> None:
    """The same rules as check_written in csrc/bind_rmsnorm.h, which serves GPU tensors."""
    native.require_same_device(name, tensor, "input `a`", a.device)
    if tensor.dtype != dtype:
        raise RuntimeError(f"`{name}` must have dtype {dtype}, not {tensor.dtype}")
    if tensor.shape != (*a.shape[:-1], width):
        raise RuntimeError(
            f"`{name}` must have the input's leading dimensions, and a last one of {width}, "
            f"not shape {list(tensor.shape)}"
        )
    if not tensor.is_contiguous():
        raise RuntimeError(f"`{name}` must be contiguous")


def _check(*arguments: Any) -> None:
    a, weight, scale, residual, out, scales, _eps, _pdl = arguments
    if (scale is None) == (scales is None):
        raise RuntimeError("give either `scale` or `scales`")
    if scale is not None and scale.numel() != 1:
        raise RuntimeError(f"`scale` must have 1 element, not {scale.numel()}")
    check_arguments(a, weight, scale, False)
    _check_written("out", out, a, fp8_dtype(a.device), a.shape[-1])
    if residual is not None:
        _check_written("residual", residual, a, a.dtype, a.shape[-1])
    if scales is not None:
        _check_written("scales", scales, a, torch.float32, 1 if scales.shape[-1:] == (1,) else _groups(a))


def _portable(*arguments: Any) -> None:
    _check(*arguments)
    a, weight, scale, residual, out, scales, eps, _pdl = arguments
    if scale is None:
        scale = "group" if scales.shape[-1] > 1 else "token"
    result, chosen = reference.rmsnorm_quant(a, weight, eps, scale, residual=residual)
    out.copy_(result)
    if scales is not None:
        scales.copy_(chosen)


_operator = native.define(
    "rmsnorm_quant(Tensor input, Tensor weight, Tensor? scale, Tensor(a!)? residual, Tensor(b!) out,"
    " Tensor(c!)? scales, float eps, bool pdl) -> ()",
    _portable,
    _check,
)

"""RMSNorm, scale and conversion to fp8."""

import torch
from torch import Tensor

from kernelyard.ops import native, reference
from kernelyard.ops.fp8 import fp8_dtype

MAX_HIDDEN = 65536


def fused_rmsnorm_with_scale(
    a: Tensor,
    weight: Tensor,
    eps: float = reference.FLOAT32_EPS,
    scale: Tensor | None = None,
    is_moe: bool = False,
    pdl: bool = False,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Computes `y = a * rsqrt(mean(a²) + eps) * weight` over the last dimension, in float32.

    Args:
        a: `[..., hidden]`, bfloat16 or float16, with any strides. `hidden` is 1 to 65,536.
        weight: `[hidden]` or `[1, hidden]`, with `a`'s dtype and device.
        eps: Added to the mean square.
        scale: float32, on `a`'s device or the CPU. One element, or two with `is_moe`. 1 if absent.
        is_moe: Whether to return three results.
        pdl: Programmatic dependent launch, from sm_90 on. It saves time after a kernel that also uses it,
            and costs time after any other.

    Returns:
        `fp8(y / scale[0])`; with `is_moe`, `(y, fp8(y / scale[0]), fp8(y / scale[1]))`. All are contiguous
        and have `a`'s shape. The fp8 format is `fp8_dtype(a.device)`.
    """
    results: list[Tensor] = _operator(a, weight, scale, eps, is_moe, pdl)
    return (results[1], results[0], results[2]) if is_moe else results[0]


def check_arguments(a: Tensor, weight: Tensor, scale: Tensor | None, is_moe: bool) -> None:
    """The same rules as check_rmsnorm in csrc/bind_rmsnorm.h, which serves GPU tensors."""
    if a.dtype not in (torch.bfloat16, torch.float16):
        raise RuntimeError(f"input `a` must be bfloat16 or float16, not {a.dtype}")
    hidden = a.shape[-1] if a.dim() else 0
    if not 1 <= hidden <= MAX_HIDDEN:
        raise RuntimeError(f"input `a` must have a last dimension of 1 to {MAX_HIDDEN}, not {hidden}")
    if weight.dtype != a.dtype:
        raise RuntimeError(f"`weight` must have the input's dtype, {a.dtype}, not {weight.dtype}")
    if weight.shape != ((hidden,) if weight.dim() == 1 else (1, hidden)):
        raise RuntimeError(f"`weight` must have shape [{hidden}] or [1, {hidden}], not {list(weight.shape)}")
    native.require_same_device("weight", weight, "input `a`", a.device)
    if scale is None:
        return
    if scale.dtype != torch.float32:
        raise RuntimeError(f"`scale` must be float32, not {scale.dtype}")
    if scale.numel() != 2 and (scale.numel() != 1 or is_moe):
        wanted = "2 elements with is_moe" if is_moe else "1 or 2 elements"
        raise RuntimeError(f"`scale` must have {wanted}, not {scale.numel()}")
    if scale.device not in (a.device, torch.device("cpu")):
        raise RuntimeError(
            f"`scale` must be on the CPU or on the same device as input `a`, not {scale.device}"
        )


def _portable(
    a: Tensor, weight: Tensor, scale: Tensor | None, eps: float, is_moe: bool, pdl: bool = False
) -> list[Tensor]:
    check_arguments(a, weight, scale, is_moe)
    result = reference.fused_rmsnorm_with_scale(a, weight, eps, scale, is_moe)
    return [result[1], result[0], result[2]] if isinstance(result, tuple) else [result]


def _fake(
    a: Tensor, weight: Tensor, scale: Tensor | None, eps: float, is_moe: bool, pdl: bool = False
) -> list[Tensor]:
    check_arguments(a, weight, scale, is_moe)
    fp8 = fp8_dtype(a.device)
    return [a.new_empty(a.shape, dtype=dtype) for dtype in ((fp8, torch.float32, fp8) if is_moe else (fp8,))]


_operator = native.define(
    "fused_rmsnorm_with_scale(Tensor input, Tensor weight, Tensor? scale, float eps, bool is_moe,"
    " bool pdl=False) -> Tensor[]",
    _portable,
    _fake,
)

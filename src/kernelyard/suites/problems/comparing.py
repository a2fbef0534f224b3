"""Judges a solution's outputs by the rule of the project that its workload comes from."""

from typing import Any

import torch
from torch import Tensor

from kernelyard.suites.problems.inputs import dtype_of
from kernelyard.suites.problems.schema import Definition, Tolerance, Workload

PIECE = 1 << 24
"""Elements compared at once, so that a large output needs little more memory."""


def outputs_of(returned: Any, definition: Definition) -> list[Tensor]:
    """In the definition's order, from a tensor, a number, a sequence or a dict."""
    if isinstance(returned, dict):
        returned = [returned[name] for name in definition.outputs if name in returned]
    values = [] if returned is None else returned if isinstance(returned, list | tuple) else [returned]
    if len(values) != len(definition.outputs):
        hint = "" if values else "; if it writes into arguments, set destination_passing_style"
        raise AssertionError(f"it returns {len(values)} of the outputs {', '.join(definition.outputs)}{hint}")
    return [
        value if isinstance(value, Tensor) else torch.tensor(value, dtype=dtype_of(spec))
        for value, spec in zip(values, definition.outputs.values(), strict=True)
    ]


def compare(got: list[Tensor], want: list[Tensor], definition: Definition, workload: Workload) -> None:
    """Raises AssertionError."""
    tolerance = workload.tolerance or _default_tolerance(definition, workload)
    for name, ours, theirs in zip(definition.outputs, got, want, strict=True):
        if problem := _mismatch(ours, theirs, tolerance, added=not workload.flashinfer):
            raise AssertionError(f"`{name}` {problem}")


def _default_tolerance(definition: Definition, workload: Workload) -> Tolerance:
    if not workload.flashinfer:
        return Tolerance()
    is_moe = definition.op_type == "moe" or "moe_fp8_block_scale" in definition.name
    return Tolerance(required_matched_ratio=0.95 if is_moe else 1, allow_negative_inf=True)


def _mismatch(got: Tensor, want: Tensor, tolerance: Tolerance, added: bool) -> str | None:
    """SOL-ExecBench adds the absolute and the relative allowance. flashinfer-bench takes the larger."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype} {list(got.shape)}, and the reference's is {want.dtype} {list(want.shape)}"
    outside, worst, ours_nonzero, theirs_nonzero = 0, 0.0, False, False
    for pair in zip(got.reshape(-1).split(PIECE), want.reshape(-1).split(PIECE), strict=True):
        ours, theirs = (_numbers(piece.to(want.device)) for piece in pair)
        if tolerance.allow_negative_inf:
            both = ours.isneginf() & theirs.isneginf()
            ours, theirs = ours.masked_fill(both, 0), theirs.masked_fill(both, 0)
        if not theirs.isfinite().all():
            return "has a NaN or an infinity in the reference, which the problem's rule never accepts"
        if not ours.isfinite().all():
            return "has a NaN or an infinity, or is not all written"
        error, relative = (ours - theirs).abs(), tolerance.max_rtol * theirs.abs()
        allowed = relative + tolerance.max_atol if added else relative.clamp(min=tolerance.max_atol)
        outside += int((error > allowed).sum())
        worst = max(worst, float(error.max())) if len(error) else worst
        ours_nonzero, theirs_nonzero = ours_nonzero or bool(ours.any()), theirs_nonzero or bool(theirs.any())
    if theirs_nonzero and not ours_nonzero:
        return "is all zeros, and the reference's is not"
    if outside and 1 - outside / got.numel() < tolerance.required_matched_ratio:
        return (
            f"has {outside} of {got.numel()} elements outside atol {tolerance.max_atol:g} and rtol "
            f"{tolerance.max_rtol:g}, and {tolerance.required_matched_ratio * 100:g}% must be inside; "
            f"the largest error is {worst:.3g}"
        )
    if tolerance.max_error_cap is not None and worst > tolerance.max_error_cap:
        return f"has an error of {worst:.3g}, over the cap of {tolerance.max_error_cap:g}"
    return None


def _numbers(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.float4_e2m1fn_x2:  # PyTorch cannot convert it, so its bytes are compared.
        tensor = tensor.view(torch.uint8)
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 8 else tensor.double()

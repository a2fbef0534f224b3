"""PufferLib's advantage: generalised advantage estimation with V-trace's clipped importance weights."""

from typing import Any

import torch
from torch import Tensor

from kernelyard.ops import native, reference

_NAMES = ("values", "rewards", "dones", "importance", "advantages")
_SCHEMA = (
    "(Tensor values, Tensor rewards, Tensor dones, Tensor importance, Tensor(a!) advantages,"
    " float gamma, float lam, float rho_clip, float c_clip) -> ()"
)


def compute_puff_advantage(
    values: Tensor,
    rewards: Tensor,
    dones: Tensor,
    importance: Tensor,
    advantages: Tensor,
    gamma: float,
    lam: float,
    rho_clip: float,
    c_clip: float,
) -> Tensor:
    """Fills `advantages`, but for its last column, and returns it.

    For t from T - 2 down to 0, with `n = 1 - dones[t + 1]` and a carry that starts at 0:

        delta = min(importance[t], rho_clip) * (rewards[t + 1] + gamma * values[t + 1] * n - values[t])
        advantages[t] = carry = delta + gamma * lam * min(importance[t], c_clip) * n * carry

    The five tensors are float32 `[rows, T]`, on one device, with any strides. `advantages` must not overlap
    the others.
    """
    _operator(values, rewards, dones, importance, advantages, gamma, lam, rho_clip, c_clip)
    return advantages


def _check_arguments(*arguments: Any) -> None:
    """With _portable's, the same rules as in csrc/bind_advantage.h, which serves GPU tensors."""
    values = arguments[0]
    if values.dim() != 2:
        raise RuntimeError(f"`values` must have 2 dimensions, [rows, T], not {values.dim()}")
    for name, tensor in zip(_NAMES, arguments, strict=False):
        if tensor.dtype != torch.float32:
            raise RuntimeError(f"`{name}` must be float32, not {tensor.dtype}")
        if tensor.shape != values.shape:
            raise RuntimeError(
                f"`{name}` must have the shape of `values`, {list(values.shape)}, not {list(tensor.shape)}"
            )
        native.require_same_device(name, tensor, "`values`", values.device)


def _portable(*arguments: Any) -> None:
    _check_arguments(*arguments)
    *inputs, advantages = arguments[: len(_NAMES)]
    rows, steps = advantages.shape
    if rows == 0 or steps < 2:
        return
    if advantages.stride(1) == 0 or (advantages.stride(0) == 0 and rows > 1):
        raise RuntimeError("`advantages` must not be expanded: its elements share memory")
    for name, tensor in zip(_NAMES, inputs, strict=False):
        if tensor.data_ptr() == advantages.data_ptr():
            raise RuntimeError(f"`advantages` must not share memory with `{name}`")
    reference.compute_puff_advantage(*arguments)


_operator = native.define(f"compute_puff_advantage{_SCHEMA}", _portable, _check_arguments)
thread_per_row = native.define(f"_advantage_thread_per_row{_SCHEMA}", _portable, _check_arguments)
"""The same operator by PufferLib's method, for the suite to compare with."""

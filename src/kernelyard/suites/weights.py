"""Gives two models the same random weights. A norm's initial ones and zeros could be ignored unseen."""

import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

Constant = tuple[int, float]
"""A tensor that holds one value throughout: its number of elements, and that value."""


def build_randomised(
    build: Callable[[], nn.Module], only: Collection[Constant] | None = None
) -> tuple[nn.Module, set[Constant]]:
    """Gives the model, and the constants that were replaced: all of its own, or else `only` these.

    Equal constants get equal values, so a rewrite may name and order its weights as it likes. They get them
    as they are added to the model, so it may also pack them into other tensors.
    """
    replaced: set[Constant] = set()

    @torch.no_grad()
    def randomise(tensor: Tensor | None) -> None:
        if tensor is None or not (constant := _constant(tensor)):
            return
        count, value = constant
        # Any other constant buffer is a setting, which a rewrite may well hold as a number.
        if constant in only if only is not None else isinstance(tensor, nn.Parameter) or value in (0, 1):
            generator = torch.Generator().manual_seed(hash(constant) % 2**32)
            noise = torch.rand(count, generator=generator, device="cpu").view(tensor.shape) - 0.5
            tensor.copy_(value * (1 + noise) if value else noise)  # A variance stays positive.
            replaced.add(constant)

    def on_tensor(owner: nn.Module, _: str, tensor: Tensor | None) -> None:
        if not type(owner).__module__.startswith("torch.nn"):  # Those fill theirs in afterwards.
            randomise(tensor)

    def on_module(_: object, __: str, module: nn.Module | None) -> None:
        for tensor in _state(module).values() if module is not None else ():
            randomise(tensor)

    with (
        modules.register_module_parameter_registration_hook(on_tensor),
        modules.register_module_module_registration_hook(on_module),
    ):
        model = build()
    on_module(None, "", model)
    return model, replaced


@torch.no_grad()
def copy_if_reordered(original: nn.Module, model: nn.Module) -> None:
    """The same layers, made in another order, have drawn other numbers from the seed."""
    theirs, ours = _state(original), _state(model)
    shapes: list[Any] = [{name: tensor.shape for name, tensor in state.items()} for state in (theirs, ours)]
    if list(theirs) != list(ours) and shapes[0] == shapes[1]:
        for name, tensor in theirs.items():
            ours[name].copy_(tensor)


def _state(model: nn.Module) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    return {name: tensor for name, tensor in state.items() if not nn.parameter.is_lazy(tensor)}


def _constant(tensor: Tensor) -> Constant | None:
    if not tensor.is_floating_point() or not tensor.numel() or tensor.is_meta:
        return None
    value = tensor[(0,) * tensor.dim()].item()
    # A lone number that was drawn at random is no round one.
    chosen = math.isclose(value, float(f"{value:.2g}"), rel_tol=1e-6) and math.isfinite(value)
    return (tensor.numel(), value) if chosen and bool((tensor == value).all()) else None

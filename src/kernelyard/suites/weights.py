"""Gives two models the same random weights. A norm's initial ones and zeros could be ignored unseen."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class _Constant:
    name: str
    tensor: Tensor
    value: float


@torch.no_grad()
def share_random_weights(original: nn.Module, model: nn.Module) -> None:
    """Changes `model`, which is a fresh `original` or a rewrite of it. What is the rewrite's own stays."""
    theirs, ours = _state(original), _state(model)
    if list(theirs) != list(ours) and _shapes(theirs) == _shapes(ours):
        for name, tensor in theirs.items():  # Made in another order, they drew other numbers from the seed.
            ours[name].copy_(tensor)
    # Any other constant buffer is a setting, which a rewrite may well hold as a number.
    wanted = [
        each for each in _constants(theirs) if isinstance(each.tensor, nn.Parameter) or each.value in (0, 1)
    ]
    generator = torch.Generator().manual_seed(0)
    noise = {
        each: torch.rand(each.tensor.numel(), generator=generator, device="cpu") - 0.5 for each in wanted
    }
    for source, target in _pairs(wanted, _constants(ours)):
        # A variance stays positive.
        values = source.value * (1 + noise[source]) if source.value else noise[source]
        target.tensor.copy_(values.view(target.tensor.shape))


def _pairs(wanted: list[_Constant], free: list[_Constant]) -> list[tuple[_Constant, _Constant]]:
    """By the whole name, then by its last word, such as "bias", and then in order."""
    pairs: dict[_Constant, _Constant] = {}
    for words in (slice(None), slice(-1, None), slice(0)):
        for source in (each for each in wanted if each not in pairs):
            if alike := [each for each in free if _traits(each, words) == _traits(source, words)]:
                pairs[source] = alike[0]
                free.remove(alike[0])
    return list(pairs.items())


def _traits(constant: _Constant, words: slice) -> tuple[object, ...]:
    return constant.value, constant.tensor.numel(), constant.name.replace("_", ".").split(".")[words]


def _state(model: nn.Module) -> dict[str, Tensor]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _shapes(state: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def _constants(state: dict[str, Tensor]) -> list[_Constant]:
    return [
        _Constant(name, t, t.max().item())
        for name, t in state.items()
        if not nn.parameter.is_lazy(t) and t.is_floating_point() and t.numel() and t.min() == t.max()
    ]

"""Gives two models the same random weights. A norm's initial ones and zeros could be ignored unseen."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

Constant = tuple[int, float]
"""A tensor that holds one value throughout: its number of elements, and that value."""
Salts = tuple[str | None, ...]
"""For each tensor that is replaced, in turn: a text that gives it other values than its equals get."""


@dataclass(frozen=True)
class Randomised:
    model: nn.Module
    replaced: list[tuple[Constant, str | None]]
    """In turn, each with its name if the model still holds it."""

    def counts(self) -> Counter[Constant]:
        return Counter(constant for constant, _ in self.replaced)

    def salts_beside(self, other: "Randomised") -> Salts:
        """The names of equal constants that both models name alike. Else a mix-up of two would not show."""
        counts = self.counts()
        unmatched = {constant for constant, _ in set(self.replaced) ^ set(other.replaced)}
        unmatched |= {constant for constant, name in self.replaced + other.replaced if name is None}
        salts = tuple(None if each in unmatched or counts[each] == 1 else n for each, n in self.replaced)
        return salts if any(salts) else ()


def build_alike(
    original: Callable[[], nn.Module], rewrite: Callable[[], nn.Module]
) -> tuple[nn.Module, Salts]:
    """The rewrite, and the salts with which the original gets the same weights."""
    theirs = build_randomised(original)
    constants = theirs.counts()
    ours = build_randomised(rewrite, only=constants)
    # These show only in finished models, so one that they change is made again.
    salts, lacking = theirs.salts_beside(ours), constants - ours.counts()
    if salts or lacking.total() > 1:
        ours = build_randomised(rewrite, constants, ours.salts_beside(theirs), lacking)
    if salts:
        theirs = build_randomised(original, salts=salts)
    _copy_if_reordered(theirs.model, ours.model)
    return ours.model, salts


def build_randomised(
    build: Callable[[], nn.Module],
    only: Collection[Constant] | None = None,
    salts: Salts = (),
    lacking: Mapping[Constant, int] | None = None,
) -> Randomised:
    """Replaces all of the model's constants, or else `only` these.

    Equal constants get equal values, so a rewrite may name and order its weights as it likes. They get them
    as they are added to the model, so it may also pack them into other tensors. And one of its weights may
    stand for several that it is `lacking`, end to end, as with the biases of q, k and v.
    """
    replaced: list[tuple[Constant, Tensor]] = []
    next_salts = iter(salts)

    @torch.no_grad()
    def randomise(tensor: Tensor | None) -> None:
        if tensor is None or not (constant := _constant(tensor)):
            return
        is_weight, salt = isinstance(tensor, nn.Parameter), None
        # Any other constant buffer is a setting, which a rewrite may well hold as a number.
        if constant in only if only is not None else is_weight or constant[1] in (0, 1):
            salt = next(next_salts, None)
        elif not (is_weight and lacking and (constant := _part_of(constant, lacking))):
            return
        count, value = constant
        generator = torch.Generator().manual_seed(zlib.crc32(f"{constant}{salt}".encode()))
        noise = torch.rand(count, generator=generator, device="cpu") - 0.5
        noise = noise.repeat(tensor.numel() // count).view(tensor.shape)
        tensor.copy_(value * (1 + noise) if value else noise)  # A variance stays positive.
        replaced.append((constant, tensor))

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
    names = {id(tensor): name for name, tensor in _state(model).items()}
    return Randomised(model, [(constant, names.get(id(tensor))) for constant, tensor in replaced])


@torch.no_grad()
def _copy_if_reordered(original: nn.Module, model: nn.Module) -> None:
    """The same layers, made in another order, have drawn other numbers from the seed."""
    theirs, ours = _state(original), _state(model)
    shapes: list[Any] = [{name: tensor.shape for name, tensor in state.items()} for state in (theirs, ours)]
    if list(theirs) != list(ours) and shapes[0] == shapes[1]:
        for name, tensor in theirs.items():
            ours[name].copy_(tensor)


def _part_of(whole: Constant, parts: Mapping[Constant, int]) -> Constant | None:
    for (count, value), copies in parts.items():
        if value == whole[1] and whole[0] % count == 0 and whole[0] <= copies * count:
            return count, value
    return None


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

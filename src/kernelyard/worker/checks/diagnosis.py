"""Says where a tensor's wrong elements lie and what they have in common, which often names the bug."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelyard.worker.checks.tensors import Chunk

# Errors that reach over this share of a dimension are not confined in it.
WHOLE_SHARE = 0.85
# Of the errors' size, what a constant factor may leave unexplained.
FACTOR_RESIDUE = 0.3
# The relative errors that TF32 or a 16-bit step leaves in a float32 result.
REDUCED_PRECISION = (1e-4, 1e-2)


@dataclass(frozen=True)
class Fault:
    """What is wrong in one chunk."""

    how: str
    """Completes "N elements ..."."""
    bad: Tensor
    badness: Tensor
    got: Tensor
    want: Tensor


class Diagnosis:
    """Gathers the chunks' faults, and keeps none of their tensors."""

    def __init__(self, shape: torch.Size, dtype: torch.dtype) -> None:
        self._shape, self._dtype = shape, dtype
        self._count = self._nans = 0
        self._spans = [(length, -1) for length in shape]
        self._worst = (-math.inf, "", "")
        self._products = torch.zeros(2, 2, dtype=torch.float64)

    def add(self, chunk: Chunk, fault: Fault) -> None:
        bad, origin = fault.bad, [piece.start for piece in chunk]
        self._count += int(bad.count_nonzero())
        for dim, start in enumerate(origin):
            hit = start + bad.movedim(dim, 0).reshape(bad.shape[dim], -1).any(1).nonzero()
            first, last = self._spans[dim]
            self._spans[dim] = (min(first, int(hit[0])), max(last, int(hit[-1])))
        badness = fault.badness.float().masked_fill(~bad, -1)
        index = tuple(int(i) for i in torch.unravel_index(badness.argmax().cpu(), bad.shape))
        if (worst := badness[index].item()) > self._worst[0]:
            place = [start + offset for start, offset in zip(origin, index, strict=True)]
            got, want = (_number(values[index].item()) for values in (fault.got, fault.want))
            self._worst = (worst, fault.how, f"at {place}, is {got}, not {want}")
        pairs = torch.stack([fault.got[bad], fault.want[bad]]).double()
        self._nans += int(pairs[0].isnan().count_nonzero())
        self._products += torch.stack([(pairs * values).sum(1) for values in pairs]).cpu()

    def message(self) -> str | None:
        if not self._count:
            return None
        _, how, worst = self._worst
        parts = [f"{self._count} of {self._shape.numel()} elements {how}"]
        parts += filter(None, (self._place(), self._pattern())) if self._count > 1 else ()
        return "; ".join([*parts, f"the worst, {worst}"])

    def _place(self) -> str | None:
        spans = {
            dim: (first, last)
            for dim, (first, last) in enumerate(self._spans)
            if last - first + 1 < WHOLE_SHARE * self._shape[dim]
        }
        if not spans:
            return None
        rank = len(self._shape) - self._dtype.is_complex  # Whose last dimension holds the two parts.
        units = {0: "element"} if rank == 1 else {rank - 2: "row", rank - 1: "column"}
        words = [_span(unit, *spans[dim]) for dim, unit in units.items() if dim in spans]
        at_end = [last + 1 == self._shape[dim] for dim, (_, last) in spans.items() if dim in units]
        box = ", ".join(_slice(*spans[dim]) if dim in spans else ":" for dim in range(rank))
        volume = math.prod(last - first + 1 for first, last in self._spans)
        place = f"{' and '.join(words)}, [{box}]" if words and rank > 1 else f"[{box}]"
        tail = ", the last tile" if at_end and all(at_end) else ""
        return f"they {'fill' if 2 * self._count >= volume else 'all lie in'} {place}{tail}"

    def _pattern(self) -> str | None:
        if self._nans == self._count:
            return "they are NaN, as memory is here until it is written"
        (got_got, got_want), (_, want_want) = self._products.tolist()
        if got_got == 0:
            return "they are zero"
        if not self._dtype.is_floating_point and got_got - 2 * got_want + want_want == self._count:
            return "each is off by one: if rounding may differ, write a @suite.check"
        if not 0 < want_want < math.inf or not (self._dtype.is_floating_point or self._dtype.is_complex):
            return None
        factor, error = got_want / want_want, got_got - 2 * got_want + want_want
        if got_got - factor * got_want < FACTOR_RESIDUE**2 * error:
            return f"they are a constant factor of {factor:.5g} times the reference's"
        least, most = REDUCED_PRECISION
        widespread = self._count > self._shape.numel() / 10
        if self._dtype == torch.float32 and widespread and least**2 < error / want_want < most**2:
            return (
                "TF32 or a step in 16 bits leaves errors of this size: if that is meant, give a `tolerance`"
            )
        return None


def _span(unit: str, first: int, last: int) -> str:
    return f"{unit} {first}" if first == last else f"{unit}s {first} to {last}"


def _slice(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}:{last + 1}"


def _number(value: float) -> str:
    return f"{value:.8g}" if isinstance(value, float) else str(value)

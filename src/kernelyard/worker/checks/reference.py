"""A suite's reference, and what running it shows: which arguments it only writes, and how much it proves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernelyard.suites.suite import Function, Tolerance
from kernelyard.worker.arguments import Arguments, Values, duplicate, tensors_in
from kernelyard.worker.checks.compare import mismatch
from kernelyard.worker.checks.outputs import Output, results_of, tolerances_for, written_of
from kernelyard.worker.checks.tensors import bits, plain, poison, same_bits

SAMPLE = 1 << 14
TYPICAL_DRAWS = 8
FINITE_POISON = b"\x42"  # About 48 in float32 and bfloat16.


class SuiteFailed(Exception):
    """The reference or the check raised, so the row cannot be judged. The message says which."""


@dataclass(frozen=True)
class Study:
    """The sets hold indices among the written tensors."""

    overwritten: frozenset[int] = frozenset()
    """The reference writes these without reading them."""
    updated: frozenset[int] = frozenset()
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Poison:
    """For the elements of an argument that the reference overwrites. A kernel that adds to them fails."""

    tensor: Tensor
    overwritten: Tensor

    def apply(self) -> None:
        # One that is partly kept may be a real input, which a right kernel masks by multiplying with zero.
        finite = int.from_bytes(FINITE_POISON * bits(self.tensor).element_size())
        bits(self.tensor).masked_fill_(self.overwritten, -1 if self.overwritten.all() else finite)


@dataclass(frozen=True)
class Reference:
    function: Function
    writes: Mapping[int, str | int]

    def __call__(self, values: Values) -> Any:
        try:
            return self.function(*values)
        except Exception as error:
            raise SuiteFailed("in the reference") from error

    def outputs(self, values: Values) -> list[Output]:
        """Of a call on a copy of the values. A random reference draws the same numbers each time."""
        values = duplicate(values)
        on_gpu = any(tensor.is_cuda for tensor in tensors_in(values))
        with torch.random.fork_rng(devices=[0] if on_gpu else []):
            return results_of(self(values)) + written_of(values, self.writes)

    def typical_size(self, index: int, arguments: Arguments) -> Tensor:
        """Of each element of one output, over other inputs."""
        draws = [self.outputs(arguments.draw())[index].tensor for _ in range(TYPICAL_DRAWS)]
        return torch.stack([plain(draw).abs() for draw in draws]).nan_to_num(0.0, 0.0).median(0).values

    def study(self, arguments: Arguments, names: list[str], tolerance: Tolerance | None) -> Study:
        arguments.refresh()
        values = arguments.values
        outputs = self.outputs(values)
        written = range(len(written_of(values, self.writes)))
        overwritten = frozenset(index for index in written if self._overwrites(index, values, outputs))
        updated = frozenset(written) - overwritten
        return Study(overwritten, updated, self._weaknesses(arguments, outputs, updated, names, tolerance))

    def poisons(self, values: Values, overwritten: frozenset[int]) -> list[Poison]:
        trial = duplicate(values)
        targets, tried = (self._written(each) for each in (values, trial))
        poison([tried[index] for index in overwritten])
        self(trial)
        return [Poison(targets[index], bits(tried[index]) != -1) for index in overwritten]

    def _written(self, values: Values) -> list[Tensor]:
        return [output.tensor for output in written_of(values, self.writes)]

    def _overwrites(self, index: int, values: Values, outputs: list[Output]) -> bool:
        """Whether every output stays as it is, whatever this written tensor holds at first."""
        start = self._written(values)[index]
        place = len(outputs) - len(self._written(values)) + index
        kept = bits(outputs[place].tensor) == bits(start)
        # Poison comes second: as an index or a probability that is read, it could fault the GPU.
        for fill in (_fill_with_others, lambda tensor: poison([tensor])):
            trial = duplicate(values)
            filled = self._written(trial)[index]
            fill(filled)
            try:
                others = [output.tensor for output in self.outputs(trial)]
            except SuiteFailed:
                return False
            untouched = kept & (bits(others[place]) == bits(filled))
            bits(others[place]).copy_(torch.where(untouched, bits(start), bits(others[place])))
            pairs = zip(others, (output.tensor for output in outputs), strict=True)
            same = (same_bits(a, b) or not mismatch(a, b) for a, b in pairs)
            if untouched.all() or not all(same):
                return False
        return True

    def _weaknesses(
        self,
        arguments: Arguments,
        outputs: list[Output],
        updated: frozenset[int],
        names: list[str],
        tolerance: Tolerance | None,
    ) -> list[str]:
        """Only the largest outputs count: a scale that is handed back beside a result weakens nothing."""
        named = zip(names, arguments.values, strict=True)
        inputs = [(name, tensor) for name, value in named for tensor in tensors_in(value)]
        if not inputs:
            return []
        written = self._written(arguments.values)
        first_written = len(outputs) - len(written)
        largest = max((output.tensor.numel() for output in outputs), default=0)
        others, found = self.outputs(arguments.draw()), []
        tolerances = tolerances_for(outputs, tolerance)
        for index, (output, allowed) in enumerate(zip(outputs, tolerances, strict=True)):
            if not output.tensor.numel() or output.tensor.numel() < largest:
                continue
            if index - first_written in updated:
                if same_bits(output.tensor, written[index - first_written]):
                    found.append(f"the reference leaves {output.label} as it was")
            elif index < len(others) and _passes_for(others[index].tensor, output.tensor, allowed):
                found.append(f"the reference's {output.label} is the same for other inputs")
            elif allowed != 0:  # An exact copy is meant to equal its input.
                alike = [name for name, tensor in inputs if _passes_for(tensor, output.tensor, allowed)]
                found += [f"the reference's {output.label} equals {name}" for name in alike[:1]]
        return [
            f"this check could hardly fail: {weakness}; choose inputs that tell more" for weakness in found
        ]


def _fill_with_others(tensor: Tensor) -> None:
    """Ones, and zeros where it held one: valid as counts, indices and weights."""
    values = plain(tensor) if tensor.element_size() > 1 else bits(tensor)
    values.copy_(values != 1)


def _passes_for(candidate: Tensor, wanted: Tensor, tolerance: float | None) -> bool:
    if (candidate.shape, candidate.dtype, candidate.device) != (wanted.shape, wanted.dtype, wanted.device):
        return False
    if not wanted.is_floating_point() or wanted.element_size() == 1:
        return same_bits(candidate, wanted)
    # Nearly always they are far apart, which a sample shows at little cost.
    step = wanted.numel() // SAMPLE | 1
    ours, theirs = (plain(each).flatten()[::step].double() for each in (candidate, wanted))
    return not (ours - theirs).norm() > theirs.norm() / 4 and mismatch(candidate, wanted, tolerance) is None

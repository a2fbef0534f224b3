"""A call's outputs: its results and the arguments that it writes, each with its name and its tolerance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from kernelyard.suites.suite import Tolerance
from kernelyard.worker.arguments import Values, tensors_in
from kernelyard.worker.checks.compare import mismatch

READABLE = (Tensor, numpy.ndarray, numpy.generic, Number)


@dataclass(frozen=True)
class Output:
    label: str
    keys: tuple[str | int, ...]
    """What a tolerance may call it."""
    tensor: Tensor


def results_of(returned: Any) -> list[Output]:
    """Its tensors, arrays and numbers. Only a suite's own check can read any other object."""
    keyed = returned.items() if isinstance(returned, dict) else [(None, returned)]
    leaves = [(key, leaf) for key, part in keyed for leaf in tree_leaves(part) if isinstance(leaf, READABLE)]
    return [
        Output(
            f"result {index}" if key is None else f"result {index} (`{key}`)",
            (index,) if key is None else (index, key),
            leaf if isinstance(leaf, Tensor) else torch.as_tensor(leaf),
        )
        for index, (key, leaf) in enumerate(leaves)
    ]


def ordered_like(got: Any, want: Any) -> Any:
    """`got`, with the keys of each of its dicts in the order that `want` has."""
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        return {key: ordered_like(got[key], part) for key, part in want.items()}
    if isinstance(got, list | tuple) and isinstance(want, list | tuple) and len(got) == len(want):
        return list(map(ordered_like, got, want))
    return got


def written_of(values: Values, writes: Mapping[int, str | int]) -> list[Output]:
    """`writes` gives each written position's name, or its number where it has none."""
    outputs = []
    for position, name in writes.items():
        keys, tensors = (name,) if isinstance(name, str) else (), tensors_in(values[position])
        label = f"written argument {position}" + (f" (`{name}`)" if keys else "")
        for index, tensor in enumerate(tensors):
            outputs.append(Output(f"tensor {index} of {label}" if len(tensors) > 1 else label, keys, tensor))
    return outputs


def tolerances_for(outputs: list[Output], tolerance: Tolerance | None) -> list[float | None]:
    if not isinstance(tolerance, Mapping | Sequence):
        return [tolerance] * len(outputs)
    given = dict(tolerance.items() if isinstance(tolerance, Mapping) else enumerate(tolerance))
    known = dict.fromkeys(key for output in outputs for key in output.keys)
    for key in given.keys() - known.keys():
        raise ValueError(
            f"there is a tolerance for {key!r}, but the outputs are {', '.join(map(repr, known))}"
        )
    return [next((given[key] for key in output.keys if key in given), None) for output in outputs]


def structure_mismatch(got: Any, want: Any) -> str | None:
    for leaf in tree_leaves((want, got)):
        if leaf is not None and not isinstance(leaf, READABLE):
            return f"a {type(leaf).__name__} cannot be compared: return tensors, or write a @suite.check"
    if problem := _keys_mismatch(got, want):
        return problem
    ours, theirs = len(results_of(got)), len(results_of(want))
    return None if ours == theirs else f"it returns {ours} results, and the reference {theirs}"


def results_mismatch(got: Any, want: Any, tolerance: Tolerance | None) -> str | None:
    if problem := structure_mismatch(got, want):
        return problem
    if not (wanted := results_of(want)):
        return "there is no tensor or number to compare"
    results = results_of(ordered_like(got, want))
    for ours, theirs, allowed in zip(results, wanted, tolerances_for(wanted, tolerance), strict=True):
        if problem := mismatch(ours.tensor, theirs.tensor, allowed):
            return f"{theirs.label}: {problem}" if len(wanted) > 1 else problem
    return None


def _keys_mismatch(got: Any, want: Any) -> str | None:
    if isinstance(got, dict) and isinstance(want, dict):
        if got.keys() != want.keys():
            return f"it returns the keys {list(got)}, and the reference {list(want)}"
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(got, list | tuple) and isinstance(want, list | tuple):
        return next(filter(None, map(_keys_mismatch, got, want)), None)
    return None

"""Why a row is slower or faster than the baseline's: what changed, and no more than that."""

import difflib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from kernelyard.report.instruction_mix import mix_changes
from kernelyard.report.kernel_changes import (
    Difference,
    kernel_pairs,
    launch_changes,
    occupancy_changes,
    replacements,
    spill_changes,
    spoken_name,
)
from kernelyard.report.wording import figure
from kernelyard.schema import KernelFacts
from kernelyard.worker.protocol import CallFacts, Listing

NOTABLE_MEMORY = 0.25


@dataclass(frozen=True)
class Observed:
    facts: CallFacts
    code: dict[str, Listing]
    """Of the kernels whose machine code can be read, by name."""


def causes(before: Observed, after: Observed, *, slower: bool) -> list[str]:
    """At most two lines. Of what changed, that which usually moves a time this way comes first."""
    differences = sorted(_differences(before, after), key=lambda each: each.worse not in (None, slower))
    first, *others = list(dict.fromkeys(each.text for each in differences)) or [""]
    if not (before.facts.kernels and after.facts.kernels):
        return [first] if first else []
    second = "; ".join(filter(None, [*others[:1], _identity(before, after)]))
    return list(filter(None, [first or _no_change([*before.facts.kernels, *after.facts.kernels]), second]))


def code_diffs(row: str, before: Observed, after: Observed) -> dict[tuple[str, str], str]:
    """By the two digests, since many rows launch the same code."""
    diffs = {}
    for name, old, new in _code_pairs(before, after):
        sides = (f"baseline: {name}", f"source: {name}, in {row}")
        if text := "\n".join(difflib.unified_diff(old.instructions, new.instructions, *sides, lineterm="")):
            diffs[old.digest, new.digest] = text + "\n"
    return diffs


def _differences(before: Observed, after: Observed) -> Iterator[Difference]:
    """Those that may account for the later ones come first."""
    olds, news = before.facts.kernels or [], after.facts.kernels or []
    if before.facts.choice and after.facts.choice and before.facts.choice != after.facts.choice:
        yield Difference(f"tuning chose {after.facts.choice}, from {before.facts.choice}")
    yield from replacements(olds, news)
    yield from launch_changes(olds, news)

    def mix(old: KernelFacts, new: KernelFacts) -> Iterator[Difference]:
        if old.name in before.code and new.name in after.code:
            yield from mix_changes(before.code[old.name].instructions, after.code[new.name].instructions)

    for changes in (_block_changes, mix, spill_changes, occupancy_changes, _grid_changes):
        for old, new in kernel_pairs(olds, news):
            lead = f"{spoken_name(new.name)}: " if len(news) > 1 else ""
            yield from (Difference(lead + each.text, each.worse) for each in changes(old, new))
    was, now = before.facts.peak_memory_bytes, after.facts.peak_memory_bytes
    if was is not None and now is not None and abs(now - was) > max(1e6, NOTABLE_MEMORY * was):
        yield Difference(f"peak memory {figure(now / 1e6)} MB, from {figure(was / 1e6)}", worse=now > was)


def _no_change(kernels: list[KernelFacts]) -> str:
    if any(kernel.local_bytes is None or kernel.occupancy is None for kernel in kernels):
        return "none of the facts that can be read has changed"
    return "its launches, spills, occupancy and tuning have not changed"


def _block_changes(old: KernelFacts, new: KernelFacts) -> Iterator[Difference]:
    if old.block and new.block and old.block != new.block:
        yield Difference(f"blocks of {_shape(new.block)} threads, from {_shape(old.block)}")


def _grid_changes(old: KernelFacts, new: KernelFacts) -> Iterator[Difference]:
    """As a ratio, so that the cases can share the line."""
    if old.grid and new.grid and old.grid != new.grid and old.block == new.block:
        ratio = math.prod(new.grid) / math.prod(old.grid)
        count = f"{figure(max(ratio, 1 / ratio))} times {'as many' if ratio > 1 else 'fewer'} blocks"
        yield Difference("a grid of another shape" if ratio == 1 else count)


def _shape(sizes: list[int]) -> str:
    return "×".join(map(str, sizes)).removesuffix("×1").removesuffix("×1")


def _code_pairs(before: Observed, after: Observed) -> Iterator[tuple[str, Listing, Listing]]:
    pairs = kernel_pairs(before.facts.kernels or [], after.facts.kernels or [])
    for old, new in dict.fromkeys((old.name, new.name) for old, new in pairs):
        if old in before.code and new in after.code:
            yield new, before.code[old], after.code[new]


def _identity(before: Observed, after: Observed) -> str | None:
    pairs = list(_code_pairs(before, after))
    if changed := [(old, new) for _, old, new in pairs if old.digest != new.digest]:
        was, now = (sum(len(code.instructions) for code in side) for side in zip(*changed, strict=True))
        return f"the machine code differs ({was:,} → {now:,} instructions)"
    if not pairs:
        return None
    names = {kernel.name for kernel in after.facts.kernels or ()}
    whose = "" if len(pairs) == len(names) else f" of {len(pairs)} of its {len(names)} kernels"
    return f"the machine code{whose} is identical"

"""Which parameters a table's lines stand for. A job does not say whether its cases were a grid or a list."""

import math
from collections.abc import Sequence

from kernelyard.schema import Case

MIN_GRID = 6


def names_of(cases: Sequence[Case]) -> list[str]:
    return list(dict.fromkeys(name for case in cases for name in case))


def key_of(case: Case, names: Sequence[str]) -> tuple[str, ...]:
    """Unlike the values themselves, it tells True from 1."""
    return tuple(repr(case.get(name)) for name in names)


def line_names(cases: Sequence[Case]) -> list[str]:
    """The names that go together in a list, or else the last that varies. The rest head the blocks."""
    names = names_of(cases)

    def count(*chosen: str) -> int:
        return len({key_of(case, chosen) for case in cases})

    def is_crossed(name: str) -> bool:
        others = [other for other in names if other != name]
        return all(name in case for case in cases) and count(name) * count(*others) == total

    total = count(*names)
    varying = [name for name in names if count(name) > 1]
    crossed = [name for name in varying if is_crossed(name)]
    listed = [name for name in varying if name not in crossed]
    entries = count(*listed)
    # A job that was cut short leaves a grid with a gap.
    nearly_a_grid = MIN_GRID <= entries > math.prod(map(count, listed)) / 2
    if not listed or (nearly_a_grid and all(name in case for case in cases for name in listed)):
        return (varying or names)[-1:]
    longest = max(crossed, key=count, default=None)
    return [longest] if longest and count(longest) > entries else listed

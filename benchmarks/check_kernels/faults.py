"""Faults that can be planted in any kernel. Each wraps its `run`, and spoils the result at `output`."""

import torch

TILE = 64


def altered(run, change, output=0):
    """Applies `change` to one result. It returns a replacement, or works in place and returns None."""

    def faulty(*arguments):
        result = run(*arguments)
        results = [x.detach() for x in (result if isinstance(result, tuple) else [result])]
        replacement = change(results[output])
        if replacement is not None:
            results[output] = replacement
        return tuple(results) if isinstance(result, tuple) else results[0]

    return faulty


def scaled(run, factor, output=0):
    return altered(run, lambda x: x * factor, output)


def zeroed(run, index, output=0):
    def change(x):
        x[index] = 0

    return altered(run, change, output)


def dropped_tile(run, output=0):
    """One tile, halfway down the last matrix of the result, stays zero."""

    def change(x):
        matrix = x[(-1,) * (x.ndim - 2)]
        top = len(matrix) // 2 // TILE * TILE
        matrix[top : top + TILE, :TILE] = 0

    return altered(run, change, output)


def stale_last_row(run, output=0):
    """The very last row holds the values of the one before it."""

    def change(x):
        matrix = x[(-1,) * (x.ndim - 2)]
        matrix[-1] = matrix[-2]

    return altered(run, change, output)


def swapped_heads(run, dim, output=0):
    def change(x):
        heads = x.movedim(dim, 0)
        heads[:2] = heads[:2].flip(0)

    return altered(run, change, output)


def unwritten_last_row(run):
    def change(x):
        result = torch.empty_like(x)
        result[:-1] = x[:-1]
        return result

    return altered(run, change)


def accumulated_into_empty(run, output=0):
    return altered(run, lambda x: torch.empty_like(x).add_(x), output)

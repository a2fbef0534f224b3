"""How large the values around each element are. A right kernel's rounding error is in proportion to that.

An element's own size will not do: a sum that cancels to nearly zero keeps the error of its terms. Nor will
one size for the whole tensor: the first rows of causal attention are many times larger than its last.
"""

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

# A row or a column with fewer elements says too little about itself.
SHORTEST_LINE = 16
FOLDED_ROW = 128
LINES_IN_GROUP, GROUP_QUANTILE = 8, 0.75
SMALLEST_SHARE = 0.1
SENTINEL_RATIO = 1000
# A fill of -1e4 is a mask even beside scores of a hundred.
LEAST_MASK, MASK_RATIO = 1000, 16


def neighbourhood(size: Tensor, least: float, zero: Tensor) -> Tensor:
    """For each of these finite magnitudes, the level of its row times the relative level of its column.

    No level is under the share `least` of the median row's. `zero` marks the zeros of the result under
    test: a line that it has left out altogether is no rounding noise, however small its values.
    """
    ordinary = size.masked_fill(_far_above_the_rest(size, SENTINEL_RATIO), 0)
    matrix = ordinary.reshape(-1, size.shape[-1] if size.dim() else 1)
    largest = matrix.max().clamp(min=torch.finfo(size.dtype).smallest_normal)
    matrix = matrix / largest  # So that sums neither overflow nor vanish.
    if min(matrix.shape) < SHORTEST_LINE:
        rows = _levels(fold(matrix, FOLDED_ROW), 1)
        levels = rows.expand(-1, FOLDED_ROW).flatten()[: size.numel()]
    else:
        rows = _levels(matrix, 1)
        levels = rows * _levels(matrix / rows, 0)
        for dim in (0, 1):
            mostly_filled = 2 * (matrix > 0).sum(dim, keepdim=True) > matrix.shape[dim]
            levels.masked_fill_(zero.reshape(matrix.shape).all(dim, keepdim=True) & mostly_filled, 0)
    return (levels.clamp(min=least * rows.median()).nan_to_num(0.0) * largest).reshape(size.shape)


def fold(values: Tensor, width: int, filler: float = 0.0) -> Tensor:
    return pad(values.flatten(), (0, -values.numel() % width), value=filler).view(-1, width)


def mask_values(size: Tensor) -> Tensor:
    """Which of these magnitudes stand for infinity, as -1e9 does in masked scores."""
    return _far_above_the_rest(size, MASK_RATIO) & (size >= LEAST_MASK)


def _far_above_the_rest(size: Tensor, ratio: float) -> Tensor:
    """These must not excuse errors beside them."""
    top = size.max()
    large = size > top / 2
    below = size.masked_fill(large, 0).max()
    return large & ((below > 0) & (below < top / ratio))


def _levels(matrix: Tensor, dim: int) -> Tensor:
    """Each line's mean over what is not zero. One that has cancelled takes the level of the lines near it."""
    own = (matrix.sum(dim) / (matrix > 0).sum(dim)).flatten()  # NaN for a line of zeros.
    groups = fold(own, LINES_IN_GROUP, torch.nan).nanquantile(GROUP_QUANTILE, dim=1)
    smallest = groups.nanquantile(SMALLEST_SHARE)
    near = max_pool1d(groups.fmax(smallest)[None], 3, stride=1, padding=1)[0]
    return own.fmax(near.repeat_interleave(LINES_IN_GROUP)[: len(own)]).unsqueeze(dim)

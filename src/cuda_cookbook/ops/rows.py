"""What the ops that reduce rows share: a tensor as `csrc/common/rows/rows.cuh` reads it."""

import math
from itertools import pairwise

from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.runtime.private import example_size

_MOST_RANK = 8  # of a tensor that a kernel takes
_MOST_STRIDES = 3  # kMostAxes
# The kernels number rows and columns in 32 bits, and count somewhat past the end of each.
_MOST_ROWS = _MOST_COLUMNS = 1 << 30


def count_and_width(x: Tensor, row_axes: int = 1) -> tuple[int, int]:
    """Of the rows that the last axes make. For a traced tensor, those of its example."""
    sizes, split = [*map(example_size, x.shape)], max(x.dim() - row_axes, 0)
    count, width = math.prod(sizes[:split]), math.prod(sizes[split:])
    if count > _MOST_ROWS or width > _MOST_COLUMNS:
        raise UnsupportedError("the kernels take at most 2^30 rows, of at most 2^30 elements")
    return count, width


def lies_in_rows(x: Tensor) -> bool:
    """Whether a kernel can read the last axis of `x` as rows, where they lie."""
    if x.dim() > _MOST_RANK:
        return False
    axes = [(example_size(n), example_size(s)) for n, s in zip(x.shape, x.stride(), strict=True)]
    if axes and axes[-1][0] > 1 and axes[-1][1] != 1:
        return False
    outer = [axis for axis in axes[:-1] if axis[0] != 1]
    breaks = sum(a[1] != b[0] * b[1] for a, b in pairwise(outer))
    return breaks < _MOST_STRIDES


def as_rows(x: Tensor) -> Tensor:
    """`x` itself where a kernel can read its rows, else a matrix of the same rows.

    That of a contiguous tensor is a view, so a kernel can write an output through it.
    """
    if (x.is_contiguous() and x.dim() <= _MOST_RANK) or lies_in_rows(x):
        return x
    return x.contiguous().flatten(0, -2) if x.dim() > 1 else x.contiguous()

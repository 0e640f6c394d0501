"""Sorts an output's elements into classes of like ones: of like size, in rows of like size.

A careful implementation's error in one element is luck. Its largest in a class of hundreds is not.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

SIZE_CLASSES, ROW_CLASSES = 64, 32  # each a factor of two, counted down from the largest element
SHORTEST_ROW = 64  # a shorter last axis is joined to the one before it
FEWEST_ELEMENTS, FEWEST_ROWS = 256, 16  # that a class needs to be believed
# A small row may have cancelled as a whole, and then errs like a large one. Only where the inputs'
# rows differ this much in size is it held to a share of that error.
UNEVEN_ROWS, SHARE_OF_LARGER_ROWS = 16, 1 / 256
# Pieces bound the memory that judging takes. On a CPU they also fit its cache.
GPU_PIECE, CPU_PIECE = 1 << 24, 1 << 16
MANTISSA_BITS, EXPONENT_BIAS = 52, 1022  # of float64, beside math.frexp
LANES = 1024  # copies of the table, so that a GPU's atomics do not queue at a few addresses


@dataclass(frozen=True)
class Piece:
    """Whole rows, or a part of a very long one."""

    part: slice  # of the flattened output
    width: int

    def sizes(self, reference: Tensor) -> Tensor:
        return reference.view(-1)[self.part].abs().nan_to_num_(0, 0).view(-1, self.width)


def pieces(tensor: Tensor) -> Iterator[Piece]:
    total, width, most = tensor.numel(), 1, GPU_PIECE if tensor.is_cuda else CPU_PIECE
    for length in reversed(tensor.shape):
        width *= length if width < SHORTEST_ROW else 1
    if not total:
        return
    step = max(width, most // width * width)
    for first in range(0, total, step):
        end = min(first + step, total)
        for start in range(first, end, most):
            stop = min(start + most, end)
            yield Piece(slice(start, stop), min(width, stop - start))


def has_uneven_rows(tensor: Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.dim() < 2 or tensor.size(-1) < UNEVEN_ROWS:
        return False
    sizes = torch.linalg.vector_norm(tensor.detach().float(), dim=-1)
    sizes = sizes[(sizes > 0) & sizes.isfinite()]
    return bool(sizes.numel() and sizes.max() > UNEVEN_ROWS * sizes.min())


class Classes:
    def __init__(self, reference: Tensor, largest: float, *, by_rows: bool) -> None:
        self._row_share = SHARE_OF_LARGER_ROWS if by_rows else 1.0
        self._reference, self._top = reference, math.frexp(largest)[1] + EXPONENT_BIAS
        self._lanes = LANES if reference.is_cuda else 1
        self._is_believed: Tensor | None = None

    def of(self, sizes: Tensor) -> Tensor:
        """Each element's place in a flattened table. Zeros are in the lowest class."""

        def rank(values: Tensor, classes: int) -> Tensor:
            exponents = values.view(torch.int64) >> MANTISSA_BITS
            return exponents.add_(classes - 1 - self._top).clamp_(0, classes - 1)

        rows = rank(sizes.amax(1, keepdim=True), ROW_CLASSES)
        return rank(sizes, SIZE_CLASSES).add_(rows * SIZE_CLASSES).view(-1)

    def largest(self, errors: Iterator[tuple[Piece, Tensor]], row_weight: float) -> Tensor:
        """The largest error in each class, as a table by row and size."""
        cells, device = ROW_CLASSES * SIZE_CLASSES, self._reference.device
        table = torch.zeros(self._lanes * cells, dtype=torch.float64, device=device)
        counts = torch.zeros(cells, dtype=torch.int64, device=device)
        rows = torch.zeros(ROW_CLASSES, dtype=torch.int64, device=device)
        for piece, error in errors:
            places = self.of(piece.sizes(self._reference))
            if self._is_believed is None:
                counts += torch.bincount(places, minlength=cells)
                firsts = places[:: piece.width] // SIZE_CLASSES
                rows += torch.bincount(firsts, minlength=ROW_CLASSES)
            # Any element may have cancelled, so it may err as much as is usual in its row. That is
            # the geometric mean, which a few large elements do not decide.
            logarithms = (
                error.view(-1, piece.width).float().log().nan_to_num_(math.nan, math.nan, math.nan)
            )
            in_rows = logarithms.nanmean(1).exp_().nan_to_num_(0).mul_(row_weight).double()
            lowest = places[:: piece.width] // SIZE_CLASSES * SIZE_CLASSES
            table.scatter_reduce_(0, lowest, in_rows, "amax")
            table[0] = torch.maximum(table[0], in_rows.max() * self._row_share)
            if self._lanes > 1:
                places += torch.arange(len(places), device=device) % self._lanes * cells
            table.scatter_reduce_(0, places, error, "amax")
        if self._is_believed is None:
            counts = counts.view(ROW_CLASSES, SIZE_CLASSES)
            in_like_rows = (counts >= FEWEST_ELEMENTS) & (rows[:, None] >= FEWEST_ROWS)
            self._is_believed = torch.cat([in_like_rows, counts.sum(0)[None] >= FEWEST_ELEMENTS])
        return table.view(-1, ROW_CLASSES, SIZE_CLASSES).amax(0)

    def envelope(self, table: Tensor) -> Tensor:
        """Flattened. A class may err like any smaller one, and a thin one like the next larger."""
        assert self._is_believed is not None
        rising = table.cummax(0).values.cummax(1).values
        rising = torch.cat([rising, rising[-1:]])  # the last line is for rows of any size
        believed = rising.masked_fill(~self._is_believed, math.inf).flip(0, 1)
        return believed.cummin(0).values.cummin(1).values.flip(0, 1)[:-1].reshape(-1)

"""One sweep over the rows, a chunk of logits at a time. The products are PyTorch's."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.runtime.plans import Run

# A chunk is a quarter of the rows, within these bounds. Each chunk reads the weight twice, and
# reads and writes its gradient: with few rows that takes longer than the arithmetic.
_CHUNKS, _FEWEST_ROWS, _MOST_ROWS = 4, 512, 4096
_TILE_ROWS = 128  # of a library's product
_PITCH_ELEMENTS = 64  # rows that start on a cache line keep a product on its fast kernels


def chunk_rows(rows: int) -> int:
    chunks = -(-rows // min(max(-(-rows // _CHUNKS), _FEWEST_ROWS), _MOST_ROWS))
    return min(rows, -(-rows // (chunks * _TILE_ROWS)) * _TILE_ROWS)


def sweep(
    run: Run,
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    scalars: tuple[int, float],
    scales: Tensor | None,
    dx: Tensor | None,
    dw: Tensor | None,
) -> Tensor:
    """Returns each row's loss. `dx` and `dw`, in fp32, get the gradients of sum(scales * losses).

    `scalars` are the ignored class and the smoothing.
    """
    rows, classes = len(x), len(weight)
    losses = x.new_empty(rows, dtype=torch.float32)
    if rows == 0:
        if dw is not None:
            dw.zero_()
        return losses
    step, target = chunk_rows(rows), target.contiguous()
    buffer = x.new_empty((step, classes + -classes % _PITCH_ELEMENTS))
    widened: Any = {} if x.dtype == torch.float32 else {"out_dtype": torch.float32}
    for first in range(0, rows, step):
        part = slice(first, first + step)
        logits = torch.mm(x[part], weight.T, out=buffer[: rows - first, :classes])
        run(
            [target[part], scales if scales is None else scales[part]],
            [logits, losses[part]],
            scalars,
        )
        if dx is not None:
            torch.mm(logits, weight, **widened, out=dx[part])
        if dw is not None and first == 0:
            torch.mm(logits.T, x[part], **widened, out=dw)
        elif dw is not None:
            torch.addmm(dw, logits.T, x[part], **widened, out=dw)
    return losses

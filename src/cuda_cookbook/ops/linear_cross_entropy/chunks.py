"""One sweep over the rows, a chunk of logits at a time. The products are PyTorch's."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.ops.linear_cross_entropy.chunk_size import chunk_rows, rows_as_large_as_dw
from cuda_cookbook.runtime.plans import Run

_PITCH_ELEMENTS = 64  # rows that start on a cache line keep a product on its fast kernels
_CLASS_STEP = 8  # 16 bytes of 16-bit logits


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
    step = chunk_rows(rows, 0 if dw is None else rows_as_large_as_dw(x))
    target = target.contiguous()
    buffer = x.new_empty((step, classes + -classes % _PITCH_ELEMENTS))
    ranges = _class_ranges(classes)
    for first in range(0, rows, step):
        part = slice(first, first + step)
        logits = buffer[: rows - first, :classes]
        for some in ranges:
            _multiply(x[part], weight[some].T, logits[:, some])
        run(
            [target[part], scales if scales is None else scales[part]],
            [logits, losses[part]],
            scalars,
        )
        for some in ranges:
            if dx is not None:
                _multiply(logits[:, some], weight[some], dx[part], adds=some.start > 0)
            if dw is not None:
                _multiply(logits[:, some].T, x[part], dw[some], adds=first > 0)
    return losses


def _class_ranges(classes: int) -> list[slice]:
    """cuBLAS takes several times as long over 50,257 classes as over 50,256 and then one."""
    cuts = sorted({0, classes - classes % _CLASS_STEP, classes})
    return [slice(*ends) for ends in pairwise(cuts)]


def _multiply(a: Tensor, b: Tensor, out: Tensor, adds: bool = False) -> None:
    widened: Any = {} if out.dtype == a.dtype else {"out_dtype": out.dtype}
    if adds:
        torch.addmm(out, a, b, **widened, out=out)
    else:
        torch.mm(a, b, **widened, out=out)

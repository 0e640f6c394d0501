"""The inputs of `relu`, and what PyTorch does with them."""

import torch
from torch import Tensor
from torch.nn import functional

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.baselines import compiled_once
from cuda_cookbook.ops.elements import draw_matrix

SECOND_INPUT = {"add-relu": "addend", "backward": "upstream"}


def inputs(case: Case, draw: Draw) -> Arguments:
    x, form = draw_matrix(case, draw), case.get("form")
    return Arguments((x,), {SECOND_INPUT[form]: draw_matrix(case, draw)} if form else {})


def reference(x: Tensor, addend: Tensor | None = None, upstream: Tensor | None = None) -> Tensor:
    x = x if addend is None else x + addend
    return torch.where(x <= 0, 0, x if upstream is None else upstream)


def eager(x: Tensor, addend: Tensor | None = None, upstream: Tensor | None = None) -> Tensor:
    if upstream is not None:
        return torch.ops.aten.threshold_backward(upstream, x, 0)  # what autograd runs for ReLU
    return functional.relu(x if addend is None else x + addend)


def clamp(x: Tensor, addend: Tensor | None = None, upstream: Tensor | None = None) -> Tensor:
    if upstream is not None:
        raise UnsupportedError("clamp's gradient at 0 is not ReLU's")
    return torch.clamp(x if addend is None else x + addend, min=0)


def compiled(x: Tensor, addend: Tensor | None = None, upstream: Tensor | None = None) -> Tensor:
    return compiled_once(eager)(x, addend, upstream)

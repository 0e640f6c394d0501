"""The input of `transpose`, and what PyTorch does with it."""

from torch import Tensor

from cuda_cookbook.core.recipe import Case, Draw
from cuda_cookbook.ops.elements import draw_matrix


def inputs(case: Case, draw: Draw) -> tuple[Tensor]:
    return (draw_matrix(case, draw),)


def transpose(x: Tensor) -> Tensor:
    return x.T.contiguous()

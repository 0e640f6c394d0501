"""The input of `strided-copy`, and what PyTorch does with it."""

from torch import Tensor

from cuda_cookbook.core.recipe import Case, Draw


def inputs(case: Case, draw: Draw) -> tuple[Tensor, int]:
    return draw(case["length"], dtype="fp32"), case["stride"]


def strided_copy(x: Tensor, stride: int) -> Tensor:
    wanted = x[::stride]
    return x.new_empty(wanted.shape).copy_(wanted)

"""The inputs of `add`, and what PyTorch does with them."""

from torch import Tensor

from cuda_cookbook.core.recipe import Case, Draw
from cuda_cookbook.ops.elements import draw_matrix


def inputs(case: Case, draw: Draw) -> tuple[Tensor, ...]:
    return draw_matrix(case, draw), draw_matrix(case, draw)


def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


def add_with_transfer(a: Tensor, b: Tensor) -> Tensor:
    """The round trip for data that lives on the host, in ordinary pageable memory."""
    return (a.cuda() + b.cuda()).cpu()

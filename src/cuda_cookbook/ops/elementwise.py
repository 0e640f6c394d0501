"""What the elementwise ops share: a kernel that sees its operands as flat arrays."""

from typing import NamedTuple

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Config
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.private import example_size
from cuda_cookbook.runtime.tensors import common_element, same_shape, starts_aligned

# With fewer elements, any kernel takes little longer than its launch.
_LARGE = 1 << 20


class Problem(NamedTuple):
    element: str
    is_flat: bool  # the operands fill their memory, in the same order
    is_slow: bool  # they are large, and must be copied first or read an element at a time


def problem_of(*operands: Tensor) -> Problem:
    """For one or two operands."""
    element, a, b = common_element(*operands), operands[0], operands[-1]
    is_flat = same_shape(a.shape, b.shape) and (
        (a.is_contiguous() and b.is_contiguous())
        or (a.stride() == b.stride() and a.permute(memory_order(a)).is_contiguous())
    )
    elements = (a if is_flat else torch.broadcast_tensors(a, b)[0]).numel()
    is_large = example_size(elements) >= _LARGE
    return Problem(
        element, is_flat, is_large and not (is_flat and all(map(starts_aligned, operands)))
    )


def memory_order(tensor: Tensor) -> list[int]:
    return sorted(range(tensor.dim()), key=tensor.stride, reverse=True)


def by_element(variant: object, problem: Problem, card: object) -> Config:
    return {"element": problem.element}


def slower(problem: Problem, card: object) -> str | None:
    reason = "PyTorch is faster for large operands that are broadcast, strided or misaligned"
    return reason if problem.is_slow else None


def run_flat(run: Run, out: Tensor, *operands: Tensor) -> Tensor:
    """`out` is dense. An operand that lies otherwise in memory is copied first."""
    if out.numel():
        run([_flat(_laid_out_like(out, operand)) for operand in operands], [_flat(out)])
    return out


def _laid_out_like(out: Tensor, operand: Tensor) -> Tensor:
    is_alike = out.shape == operand.shape and (
        out.stride() == operand.stride() or (out.is_contiguous() and operand.is_contiguous())
    )
    return operand if is_alike else torch.empty_like(out).copy_(operand)


def _flat(dense: Tensor) -> Tensor:
    # A kernel takes tensors of up to eight axes. Making a view costs time, so most skip it.
    return dense if dense.dim() <= 8 else dense.as_strided((dense.numel(),), (1,))

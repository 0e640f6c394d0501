"""Runs a variant of `add`."""

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.add.variants import GRID_2D, VECTOR_LOADS
from cuda_cookbook.runtime.launching import ELEMENTS, kernel_for, run_flat


def allocate(a: Tensor, b: Tensor) -> Tensor:
    """As in PyTorch, the sum lies in memory like the first operand that is not broadcast."""
    shape = a.shape if a.shape == b.shape else torch.broadcast_tensors(a, b)[0].shape
    for operand in (a, b):
        if operand.shape == shape and 0 not in operand.stride():
            return torch.empty_like(operand)
    return a.new_empty(shape)


def choose(a: Tensor, b: Tensor) -> Variant:
    """The flat kernel is the faster, unless an operand would first have to be copied."""
    if a.shape == b.shape and a.is_contiguous() and b.is_contiguous():
        return VECTOR_LOADS
    same_layout = a.shape == b.shape and a.stride() == b.stride()
    return VECTOR_LOADS if same_layout and is_dense(a) else GRID_2D


def is_dense(tensor: Tensor) -> bool:
    return tensor.permute(memory_order(tensor)).is_contiguous()


def memory_order(tensor: Tensor) -> list[int]:
    return sorted(range(tensor.dim()), key=tensor.stride, reverse=True)


def launch(variant: Variant, a: Tensor, b: Tensor) -> Tensor:
    out = allocate(a, b)
    if variant.source != GRID_2D.source:
        return run_flat(variant, out, a, b)
    kernel = kernel_for(variant, out.device, element=ELEMENTS[out.dtype])
    if out.numel():
        order = memory_order(out)
        columns = out.shape[order[-1]] if order else 1
        # `reshape` copies only an operand whose leading axes cannot be walked with one stride.
        *operands, matrix = (
            tensor.expand(out.shape).permute(order).reshape(-1, columns) for tensor in (a, b, out)
        )
        kernel(operands, [matrix])
    return out

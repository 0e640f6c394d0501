"""`cc.add`."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.add.variants import GRID_2D, VECTOR_LOADS
from cuda_cookbook.ops.elementwise import (
    Problem,
    by_element,
    memory_order,
    problem_of,
    run_flat,
    slower,
)
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import same_shape

_NUMBERS = (int, float)


def _allocate(a: Tensor, b: Tensor) -> Tensor:
    """As in PyTorch, the sum lies in memory like the first operand that is not broadcast."""
    shape = a.shape if same_shape(a.shape, b.shape) else torch.broadcast_tensors(a, b)[0].shape
    for operand in (a, b):
        if same_shape(operand.shape, shape) and 0 not in operand.stride():
            return torch.empty_like(operand)
    return a.new_empty(shape)


def _launch(variant: Variant, problem: Problem, run: Run, a: Tensor, b: Tensor) -> Tensor:
    out = _allocate(a, b)
    if variant.source != GRID_2D.source:
        return run_flat(run, out, a, b)
    if out.numel():
        order = memory_order(out)
        columns = out.shape[order[-1]] if order else 1
        # `reshape` copies only an operand whose leading axes cannot be walked with one stride.
        *operands, matrix = (
            tensor.expand(out.shape).permute(order).reshape(-1, columns) for tensor in (a, b, out)
        )
        run(operands, [matrix])
    return out


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.shapes = [operand.shape for operand in inputs]


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(
        upstream.sum_to_size(shape) if needed else None
        for shape, needed in zip(ctx.shapes, ctx.needs_input_grad, strict=False)
    )


ADD = Operator(
    name="add",
    schema="add(Tensor a, Tensor b) -> Tensor",
    twin=torch.add,
    problem=problem_of,
    # The flat kernel is the faster, unless an operand would first have to be copied.
    choose=lambda problem, card: VECTOR_LOADS if problem.is_flat else GRID_2D,
    config=by_element,
    slower=slower,
    allocate=_allocate,
    launch=_launch,
    save=_save,
    backward=_backward,
)
bind = ADD.bind


@ADD.exported(scripted_as="aten::add")
def add(a: Tensor, b: Tensor | float, *, alpha: float = 1, out: Tensor | None = None) -> Tensor:
    """`torch.add`: `a + alpha * b`, with broadcasting and gradients.

    The kernels take two CUDA tensors of one dtype (fp32, fp16 or bf16), in any layout.
    """
    if out is None and type(alpha) in _NUMBERS and alpha == 1:
        return ADD.run(a, b)
    return ADD.fall_back("the kernels take neither alpha nor out", a, b, alpha=alpha, out=out)

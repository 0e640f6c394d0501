"""`cc.add`."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.ops.add.launch import allocate, choose, launch
from cuda_cookbook.runtime.operator import Operator

ADD = Operator("add", ("a", "b"), twin=torch.add, allocate=allocate, choose=choose, launch=launch)
bind = ADD.bind


def add(a: Tensor, b: Tensor | float) -> Tensor:
    """`a + b`, with broadcasting and gradients.

    The kernels take two CUDA tensors of one dtype (fp32, fp16 or bf16), in any layout.
    """
    return ADD(a, b)


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.shapes = [operand.shape for operand in inputs]


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(
        upstream.sum_to_size(shape) if needed else None
        for shape, needed in zip(ctx.shapes, ctx.needs_input_grad, strict=True)
    )


torch.library.register_autograd(ADD.registered, _backward, setup_context=_remember)

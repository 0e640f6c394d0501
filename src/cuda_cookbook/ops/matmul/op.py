"""`cc.matmul`."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.ops.matmul.launch import allocate, choose, launch
from cuda_cookbook.runtime.launching import ELEMENTS
from cuda_cookbook.runtime.operator import Operator, obstacle

MATMUL = Operator(
    "matmul", ("a", "b"), twin=torch.matmul, allocate=allocate, choose=choose, launch=launch
)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`torch.matmul(a, b)`, with gradients and autocast.

    The kernels take CUDA tensors in fp32, fp16 or bf16, of any size and layout, where `b` is a
    matrix or a vector. fp32 is multiplied in full precision unless PyTorch is set to allow TF32.
    """
    if torch.is_autocast_enabled("cuda"):
        a, b = _autocast(a), _autocast(b)
    if reason := obstacle((a, b)):
        return MATMUL.fall_back(reason, a, b)
    if a.dim() == 2 and b.dim() == 2:
        return MATMUL.run(a, b)
    if a.dim() == 0 or b.dim() not in (1, 2):
        return MATMUL.fall_back("the second operand is a batch, or one is a scalar", a, b)
    rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
    product = MATMUL.run(rows, b if b.dim() == 2 else b.unsqueeze(1))
    return product.view(a.shape[:-1] + b.shape[1:])


def _autocast(operand: Tensor) -> Tensor:
    eligible = isinstance(operand, Tensor) and operand.is_cuda and operand.dtype in ELEMENTS
    return operand.to(torch.get_autocast_dtype("cuda")) if eligible else operand


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    a, b = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
    a, b = ctx.saved_tensors
    return (
        None if b is None else MATMUL.registered(upstream, b.T),
        None if a is None else MATMUL.registered(a.T, upstream),
    )


torch.library.register_autograd(MATMUL.registered, _backward, setup_context=_remember)

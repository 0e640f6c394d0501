"""`cc.transpose`."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.ops.transpose.launch import allocate, launch
from cuda_cookbook.ops.transpose.variants import MORE_ROWS
from cuda_cookbook.runtime.operator import Operator


def torch_transpose(x: Tensor) -> Tensor:
    return x.T.contiguous()


TRANSPOSE = Operator(
    "transpose",
    ("x",),
    twin=torch_transpose,
    allocate=allocate,
    choose=lambda x: MORE_ROWS,
    launch=launch,
)
bind = TRANSPOSE.bind


def transpose(x: Tensor) -> Tensor:
    """`x.T.contiguous()`, with gradients.

    The kernel takes a CUDA matrix in fp32, fp16 or bf16, in any layout, and always makes a copy.
    """
    if x.dim() != 2:
        return TRANSPOSE.fall_back("the tensor is not a matrix", x)
    return TRANSPOSE(x)


def _backward(ctx: Any, upstream: Tensor) -> Tensor:
    return TRANSPOSE.registered(upstream)


torch.library.register_autograd(TRANSPOSE.registered, _backward)

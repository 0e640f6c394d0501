"""`cc.relu`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.add.op import ADD
from cuda_cookbook.ops.add.variants import VECTOR_LOADS as VECTOR_ADD
from cuda_cookbook.ops.relu.variants import FUSED_ADD, VECTOR_LOADS
from cuda_cookbook.runtime.launching import run_flat
from cuda_cookbook.runtime.operator import Operator


def _allocate(x: Tensor, *_: Tensor) -> Tensor:
    return torch.empty_like(x)


def _launch(variant: Variant, *operands: Tensor) -> Tensor:
    return run_flat(variant, _allocate(*operands), *operands)


def _operator(name: str, arguments: tuple[str, ...], twin: Callable[..., Tensor]) -> Operator:
    return Operator(
        name,
        arguments,
        twin=twin,
        allocate=_allocate,
        choose=lambda *_: VECTOR_LOADS,
        launch=_launch,
    )


def torch_backward(x: Tensor, upstream: Tensor) -> Tensor:
    """The kernel that autograd runs for PyTorch's own ReLU."""
    return torch.ops.aten.threshold_backward(upstream, x, 0)


RELU = _operator("relu", ("x",), torch.relu)
RELU_BACKWARD = _operator("relu_backward", ("x", "upstream"), torch_backward)


def relu(x: Tensor) -> Tensor:
    """`torch.relu(x)`, with gradients. NaN stays NaN.

    The kernels take a CUDA tensor in fp32, fp16 or bf16, in any layout.
    """
    return RELU(x)


def _remember_output(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.save_for_backward(output)


def _remember_x(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])


def _backward(ctx: Any, upstream: Tensor) -> Tensor:
    return RELU_BACKWARD.registered(*ctx.saved_tensors, upstream)


def _second_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
    return torch.zeros_like(upstream), _backward(ctx, upstream)


torch.library.register_autograd(RELU.registered, _backward, setup_context=_remember_output)
torch.library.register_autograd(
    RELU_BACKWARD.registered, _second_backward, setup_context=_remember_x
)


def bind(variant: Variant) -> Callable[..., Tensor]:
    """The recipe's three forms: `relu(x)`, `relu(x + addend)`, and the gradient from `upstream`."""
    forward, backward, add = RELU.bind(variant), RELU_BACKWARD.bind(variant), ADD.bind(VECTOR_ADD)

    def apart(x: Tensor, addend: Tensor | None = None, upstream: Tensor | None = None) -> Tensor:
        if upstream is not None:
            return backward(x, upstream)
        return forward(x if addend is None else add(x, addend))

    def fused(x: Tensor, addend: Tensor | None = None, upstream: Tensor | None = None) -> Tensor:
        if addend is None:
            raise UnsupportedError("there is no addition to fuse")
        return _launch(variant, x, addend)

    return fused if variant.source == FUSED_ADD.source else apart

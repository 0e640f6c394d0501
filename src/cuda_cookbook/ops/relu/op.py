"""`cc.relu`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.add.op import ADD
from cuda_cookbook.ops.add.variants import VECTOR_LOADS as VECTOR_ADD
from cuda_cookbook.ops.elementwise import by_element, problem_of, run_flat, slower
from cuda_cookbook.ops.relu.variants import FUSED_ADD, VECTOR_LOADS
from cuda_cookbook.runtime.operator import Operator

_torch_relu = torch.relu  # still PyTorch's after `torch.relu = cc.relu`


def _operator(schema: str, variant: Variant, twin: Callable[..., Tensor], **more: Any) -> Operator:
    return Operator(
        name="relu",
        schema=schema,
        twin=twin,
        problem=problem_of,
        choose=lambda problem, card: variant,
        config=by_element,
        slower=slower,
        allocate=lambda x, *others: torch.empty_like(x),
        launch=lambda _, __, run, x, *others: run_flat(run, torch.empty_like(x), x, *others),
        **more,
    )


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor]:
    return (RELU_BACKWARD.run(*ctx.saved_tensors, upstream),)


RELU = _operator(
    "relu(Tensor x) -> Tensor",
    VECTOR_LOADS,
    lambda x, inplace=False: x.relu_() if inplace else _torch_relu(x),
    save=lambda ctx, inputs, output: ctx.save_for_backward(output),
    backward=_backward,
)
RELU_BACKWARD = _operator(
    "relu_backward(Tensor x, Tensor upstream) -> Tensor",
    VECTOR_LOADS,
    lambda x, upstream: torch.ops.aten.threshold_backward(upstream, x, 0),
    save=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
    backward=lambda ctx, upstream: (torch.zeros_like(upstream), *_backward(ctx, upstream)),
)
_ADD_RELU = _operator(
    "_add_relu(Tensor x, Tensor addend) -> Tensor", FUSED_ADD, lambda x, y: torch.relu(x + y)
)


@RELU.exported(scripted_as="aten::relu")
def relu(x: Tensor, inplace: bool = False) -> Tensor:
    """`F.relu`, with gradients. NaN stays NaN.

    The kernels take a CUDA tensor in fp32, fp16 or bf16, in any layout.
    """
    if inplace:
        return RELU.fall_back("the kernels do not work in place", x, inplace=True)
    return RELU.run(x)


def bind(variant: Variant) -> Callable[..., Tensor]:
    """The recipe's three forms: `relu(x)`, `relu(x + addend)`, and the gradient from `upstream`."""
    forward, backward = RELU.bind(variant), RELU_BACKWARD.bind(variant)
    add, add_relu = ADD.bind(VECTOR_ADD), _ADD_RELU.bind(variant)

    def apart(x: Tensor, addend: Tensor | None = None, upstream: Tensor | None = None) -> Tensor:
        if upstream is not None:
            return backward(x, upstream)
        return forward(x if addend is None else add(x, addend))

    def fused(x: Tensor, addend: Tensor | None = None, upstream: Tensor | None = None) -> Tensor:
        if addend is None:
            raise UnsupportedError("there is no addition to fuse")
        return add_relu(x, addend)

    return fused if variant.source == FUSED_ADD.source else apart

"""`cc.layer_norm`."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.fx import Proxy
from torch.overrides import handle_torch_function

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.layer_norm import pytorch
from cuda_cookbook.ops.layer_norm.reference import EPS
from cuda_cookbook.ops.layer_norm.variants import CENTRED, backward_config, forward_config
from cuda_cookbook.ops.rms_norm.arguments import (
    check_numbers,
    check_shapes,
    hashable,
    is_autocast,
    on_all_axes,
    on_one_axis,
    problem_of,
)
from cuda_cookbook.ops.rms_norm.launches import (
    empty_gradients,
    empty_output,
    gradient_dtype,
    launch_backward,
    launch_forward,
)
from cuda_cookbook.ops.rms_norm.reference import Tensors
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.private import script_as


def _check(x: Any, weight: Any, bias: Any, normalized_shape: Any, eps: Any) -> None:
    if isinstance(x, Tensor):
        check_shapes("layer_norm", x.shape, normalized_shape, weight=weight, bias=bias)
    check_numbers("layer_norm", eps=eps)


def _normalise(x: Tensor, weight: Any, bias: Any, shape: Sequence[int], eps: float) -> Any:
    return (*on_one_axis(shape, x.float() if is_autocast(x) else x, weight, bias), float(eps))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, eps = inputs
    ctx.save_for_backward(x, weight)
    ctx.options = (eps, *map(gradient_dtype, (weight, bias), ctx.needs_input_grad[1:3]))


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    _, weight_dtype, bias_dtype = options = ctx.options
    dx, dweight, dbias = BACKWARD.run(upstream, *ctx.saved_tensors, *options)
    return dx, dweight if weight_dtype else None, dbias if bias_dtype else None


LAYER_NORM = Operator(
    name="layer_norm",
    schema="layer_norm_forward(Tensor x, Tensor? weight, Tensor? bias, float eps) -> Tensor",
    call_schema="layer_norm_call(Tensor input, Tensor? weight, Tensor? bias,"
    " SymInt[] normalized_shape, float eps) -> Tensor",
    twin=pytorch.layer_norm,
    check=_check,
    normalise=_normalise,
    restore=lambda out, x, weight, bias, shape, eps: on_all_axes(out, shape),
    problem=lambda x, weight, bias, eps: problem_of(x, weight, bias),
    choose=lambda problem, card: CENTRED,
    config=forward_config,
    allocate=empty_output,
    launch=lambda _, __, run, x, weight, bias, eps: launch_forward(
        run, x, None, (weight, bias), eps, 0.0
    )[0],
    save=_save,
    backward=_backward,
)
BACKWARD = Operator(
    name="layer_norm",
    schema="layer_norm_backward(Tensor upstream, Tensor x, Tensor? weight, float eps,"
    " ScalarType? weight_dtype, ScalarType? bias_dtype) -> (Tensor, Tensor, Tensor)",
    twin=pytorch.gradients,
    problem=lambda upstream, x, weight, *options: problem_of(x, weight, like=(upstream,)),
    choose=lambda problem, card: CENTRED,
    config=backward_config,
    allocate=lambda upstream, x, weight, eps, *dtypes: empty_gradients(x, dtypes),
    launch=lambda _, __, run, upstream, x, weight, eps, *dtypes: launch_backward(
        run, (upstream, x, weight, None), dtypes, eps, 0.0
    ),
    without_backward="the kernels have no second derivatives",
)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`F.layer_norm`, with gradients.

    The kernels take CUDA tensors in fp32, fp16 or bf16, and the parameters' dtypes need not be the
    input's. The parameters' gradients have the same bits every time.
    """
    if isinstance(input, Proxy):
        given = (input, normalized_shape, weight, bias, eps)
        return handle_torch_function(layer_norm, given, *given)
    return LAYER_NORM.run(input, weight, bias, hashable(normalized_shape), eps)


script_as(layer_norm, "aten::layer_norm")


def bind(variant: Variant) -> Callable[..., Tensors]:
    """The forward pass and, given `upstream`, the backward pass."""
    forward, backward = LAYER_NORM.bind(variant), BACKWARD.bind(variant)

    def run(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
        out = forward(x, weight, bias, x.shape[-1:], EPS)
        if upstream is None:
            return (out,)
        return (out, *backward(upstream, x, weight, EPS, weight.dtype, bias.dtype))

    return run

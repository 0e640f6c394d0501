"""`cc.rms_norm` and `cc.add_rms_norm`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.overrides import handle_torch_function

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.rms_norm import pytorch
from cuda_cookbook.ops.rms_norm.arguments import (
    check_numbers,
    check_shapes,
    hashable,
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
from cuda_cookbook.ops.rms_norm.pytorch import is_widened
from cuda_cookbook.ops.rms_norm.reference import EPS, Tensors
from cuda_cookbook.ops.rms_norm.variants import FORWARD, SHIPPED, backward_config, forward_config
from cuda_cookbook.ops.scripted import scripted_op
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.private import script_as
from cuda_cookbook.runtime.tensors import same_shape

_DEFAULT_EPS = torch.finfo(torch.float32).eps  # the twin's, for 16-bit inputs too
_OPTIONS = "SymInt[] normalized_shape, float? eps, float weight_offset"


def _check_norm(name: str, shape: Sequence[int], weight: Any, *options: Any) -> None:
    normalized_shape, eps, weight_offset = options
    check_shapes(name, shape, normalized_shape, weight=weight)
    check_numbers(name, eps=_DEFAULT_EPS if eps is None else eps, weight_offset=weight_offset)
    if weight is None and weight_offset:
        raise CookbookError(f"cc.{name}: weight_offset needs a weight to be added to")


def _check(x: Any, *rest: Any) -> None:
    if isinstance(x, Tensor):
        _check_norm("rms_norm", x.shape, *rest)


def _check_with_residual(x: Any, residual: Any, *rest: Any) -> None:
    if not (isinstance(x, Tensor) and isinstance(residual, Tensor)):
        raise CookbookError("cc.add_rms_norm: the input and the residual must be tensors")
    try:
        shape = torch.broadcast_shapes(x.shape, residual.shape)
    except RuntimeError:
        raise CookbookError(
            f"cc.add_rms_norm: cannot add shapes {list(x.shape)} and {list(residual.shape)}"
        ) from None
    _check_norm("add_rms_norm", shape, *rest)


def _for_kernel(tensors: Sequence[Tensor | None], *options: Any) -> tuple[Any, ...]:
    normalized_shape, eps, weight_offset = options
    eps = _DEFAULT_EPS if eps is None else float(eps)
    return (*on_one_axis(normalized_shape, *tensors), eps, float(weight_offset))


def _normalise(x: Tensor, weight: Tensor | None, *options: Any) -> tuple[Any, ...]:
    return _for_kernel((x.float() if is_widened(x) else x, weight), *options)


def _normalise_with_residual(x: Tensor, residual: Tensor, weight: Any, *options: Any) -> Any:
    if x.dtype != residual.dtype:
        dtype = torch.result_type(x, residual)
        x, residual = x.to(dtype), residual.to(dtype)
    if not same_shape(x.shape, residual.shape):
        x, residual = torch.broadcast_tensors(x, residual)
    return _for_kernel((x, residual, weight), *options)


def _save(ctx: Any, x: Tensor, weight: Tensor | None, *options: float) -> None:
    ctx.save_for_backward(x, weight)
    ctx.options = options


def _save_sum(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)  # the last layer's sum goes unused
    _save(ctx, outputs[1], *inputs[2:])


def _gradients(
    ctx: Any, upstream: Tensor, sum_upstream: Tensor | None, wants_weight: bool
) -> tuple[Tensor, Tensor | None]:
    x, weight = ctx.saved_tensors
    dtype = gradient_dtype(weight, wants_weight)
    dx, dweight = BACKWARD.run(upstream, x, weight, sum_upstream, *ctx.options, dtype)
    return dx, dweight if dtype else None


def _backward_with_residual(
    ctx: Any, upstream: Tensor | None, sum_upstream: Tensor | None
) -> tuple[Tensor | None, ...]:
    if upstream is None:
        return sum_upstream, sum_upstream, None
    dx, dweight = _gradients(ctx, upstream, sum_upstream, ctx.needs_input_grad[2])
    return dx, dx, dweight


RMS_NORM = Operator(
    name="rms_norm",
    schema="rms_norm_forward(Tensor x, Tensor? weight, float eps, float weight_offset) -> Tensor",
    call_schema=f"rms_norm_call(Tensor input, Tensor? weight, {_OPTIONS}) -> Tensor",
    twin=pytorch.rms_norm,
    check=_check,
    normalise=_normalise,
    restore=lambda out, x, weight, shape, eps, offset: on_all_axes(out, shape),
    problem=lambda x, weight, *options: problem_of(x, weight),
    choose=lambda problem, card: FORWARD,
    config=forward_config,
    allocate=empty_output,
    launch=lambda _, __, run, x, weight, *options: launch_forward(
        run, x, None, (weight, None), *options
    )[0],
    save=lambda ctx, inputs, output: _save(ctx, *inputs),
    backward=lambda ctx, upstream: _gradients(ctx, upstream, None, ctx.needs_input_grad[1]),
)
ADD_RMS_NORM = Operator(
    name="add_rms_norm",
    schema="add_rms_norm_forward(Tensor x, Tensor residual, Tensor? weight, float eps,"
    " float weight_offset) -> (Tensor, Tensor)",
    call_schema=f"add_rms_norm_call(Tensor input, Tensor residual, Tensor? weight, {_OPTIONS})"
    " -> (Tensor, Tensor)",
    twin=pytorch.add_rms_norm,
    check=_check_with_residual,
    normalise=_normalise_with_residual,
    restore=lambda results, x, residual, weight, shape, eps, offset: (
        on_all_axes(results[0], shape),
        on_all_axes(results[1], shape),
    ),
    problem=lambda x, residual, weight, *options: problem_of(x, weight, like=(residual,)),
    choose=lambda problem, card: FORWARD,
    config=forward_config,
    allocate=lambda x, *others: (empty_output(x), empty_output(x)),
    launch=lambda _, __, run, x, residual, weight, *options: tuple(
        launch_forward(run, x, residual, (weight, None), *options)
    ),
    save=_save_sum,
    backward=_backward_with_residual,
)
BACKWARD = Operator(
    name="rms_norm",
    schema="rms_norm_backward(Tensor upstream, Tensor x, Tensor? weight, Tensor? sum_upstream,"
    " float eps, float weight_offset, ScalarType? weight_dtype) -> (Tensor, Tensor)",
    twin=pytorch.gradients,
    problem=lambda dy, x, weight, dsum, *options: problem_of(x, weight, like=(dy, dsum)),
    choose=lambda problem, card: SHIPPED,
    config=backward_config,
    allocate=lambda upstream, x, *others: empty_gradients(x, others[-1:]),
    launch=lambda _, __, run, *given: launch_backward(run, given[:4], given[6:], *given[4:6]),
    without_backward="the kernels have no second derivatives",
)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    weight_offset: float = 0.0,
) -> Tensor:
    """`F.rms_norm`, with gradients. It multiplies by `weight + weight_offset`, added in fp32.

    Gemma's offset is 1. The kernels take CUDA tensors in fp32, fp16 or bf16, and the weight's
    dtype need not be the input's. The weight's gradient has the same bits every time.
    """
    if isinstance(input, Proxy):
        given = (input, normalized_shape, weight, eps)
        return handle_torch_function(rms_norm, given, *given, weight_offset=weight_offset)
    return RMS_NORM.run(input, weight, hashable(normalized_shape), eps, weight_offset)


def add_rms_norm(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    weight_offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`rms_norm(input + residual, ...)` and that sum, from one kernel. Neither input changes."""
    if isinstance(input, Proxy):
        given = (input, residual, normalized_shape, weight, eps)
        return handle_torch_function(add_rms_norm, given, *given, weight_offset=weight_offset)
    if is_widened(input) and is_widened(residual):  # the kernel's two results share one dtype
        total = input + residual
        return rms_norm(total, normalized_shape, weight, eps, weight_offset=weight_offset), total
    return ADD_RMS_NORM.run(input, residual, weight, hashable(normalized_shape), eps, weight_offset)


_REST = "SymInt[] normalized_shape, Tensor? weight=None, float? eps=None, *, float weight_offset=0."
script_as(rms_norm, scripted_op(f"rms_norm(Tensor input, {_REST}) -> Tensor", rms_norm))
_ADDING = f"add_rms_norm(Tensor input, Tensor residual, {_REST}) -> (Tensor, Tensor)"
script_as(add_rms_norm, scripted_op(_ADDING, add_rms_norm))


def bind(variant: Variant) -> Callable[..., Tensors]:
    """The forward pass and, given `upstream`, this rung's backward pass."""
    plain, fused = RMS_NORM.bind(FORWARD), ADD_RMS_NORM.bind(FORWARD)
    backward = BACKWARD.bind(variant)

    def run(
        x: Tensor,
        weight: Tensor,
        residual: Tensor | None = None,
        upstream: Tensor | None = None,
        sum_upstream: Tensor | None = None,
        weight_offset: float = 0.0,
    ) -> Tensors:
        rest = (weight, x.shape[-1:], EPS, weight_offset)
        outputs = (plain(x, *rest),) if residual is None else fused(x, residual, *rest)
        if upstream is None:
            return outputs
        total = x if residual is None else outputs[1]  # type: ignore[misc]
        options = (EPS, weight_offset, weight.dtype)
        return (*outputs, *backward(upstream, total, weight, sum_upstream, *options))

    return run

"""`cc.softmax`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.rows import as_rows, count_and_width, lies_in_rows
from cuda_cookbook.ops.softmax.variants import Problem, choose, config_for, slower
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.private import softmax_gradient
from cuda_cookbook.runtime.tensors import ELEMENTS, common_element, same_shape

_torch_softmax = torch.softmax  # still PyTorch's after `torch.softmax = cc.softmax`


def _is_last(x: Tensor, dim: int) -> bool:
    return dim == -1 or dim >= x.dim() - 1


def _with_rows_last(x: Tensor, dim: int) -> Tensor:
    return x if _is_last(x, dim) else x.movedim(dim, -1)


def _normalise(x: Tensor, dim: int, dtype: torch.dtype | None) -> tuple[Any, ...]:
    """The kernels widen to fp32 as they read. Any other cast comes first, as in PyTorch."""
    if type(dim) is not int or not -max(x.dim(), 1) <= dim < max(x.dim(), 1):
        raise UnsupportedError("dim is not an axis of the input")
    if dtype is None:
        is_autocast = x.dtype in ELEMENTS and torch.is_autocast_enabled("cuda")
        dtype = torch.float32 if is_autocast else x.dtype
    if dtype not in ELEMENTS:
        raise UnsupportedError(f"there is no kernel for {dtype}")
    is_read = x.dtype == dtype or (dtype == torch.float32 and x.dtype in ELEMENTS)
    return x if is_read else x.to(dtype), dim, dtype


def _problem(x: Tensor, dim: int, dtype: torch.dtype | None) -> Problem:
    element, rows = common_element(x), _with_rows_last(x, dim)
    if dtype not in (None, x.dtype, torch.float32):
        raise UnsupportedError("the kernels give the input's dtype, or fp32")
    is_copied = not (lies_in_rows(rows) and _is_last(x, dim))
    result = ELEMENTS[dtype or x.dtype]
    return Problem(element, result, count_and_width(rows)[1], is_copied=is_copied)


def _allocate(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


def _run_along(run: Run, dim: int, out: Tensor, *inputs: Tensor) -> Tensor:
    if out.numel():
        rows = _with_rows_last(out, dim)
        written = rows if rows.is_contiguous() else rows.new_empty(rows.shape)
        run([as_rows(_with_rows_last(x, dim)) for x in inputs], [as_rows(written)])
        if written is not rows:
            rows.copy_(written)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.options = inputs[1], inputs[0].dtype
    ctx.save_for_backward(output)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor]:
    return (BACKWARD.run(*ctx.saved_tensors, upstream, *ctx.options),)


SOFTMAX = Operator(
    name="softmax",
    schema="softmax(Tensor input, int dim, ScalarType? dtype) -> Tensor",
    twin=lambda x, dim, dtype: _torch_softmax(x, dim, dtype=dtype),
    normalise=_normalise,
    restore=lambda y, *call: y,
    problem=_problem,
    choose=choose,
    config=config_for,
    slower=slower,
    allocate=_allocate,
    launch=lambda _, __, run, x, dim, dtype: _run_along(run, dim, _allocate(x, dim, dtype), x),
    save=_save,
    backward=_backward,
)


def _backward_problem(y: Tensor, upstream: Tensor, dim: int, dtype: torch.dtype) -> Problem:
    result = common_element(y, upstream)
    if not same_shape(y.shape, upstream.shape) or dtype not in ELEMENTS:
        raise UnsupportedError("the gradient does not fit the result")
    return Problem(ELEMENTS[dtype], result, count_and_width(_with_rows_last(y, dim))[1], True)


def _launch_backward(variant: Variant, problem: Problem, run: Run, *given: Any) -> Tensor:
    y, upstream, dim, dtype = given
    return _run_along(run, dim, _allocate(y, dim, dtype), y, upstream)


def _pytorchs_backward(y: Tensor, upstream: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return softmax_gradient(upstream, y, dim).to(dtype)


BACKWARD = Operator(
    name="softmax",
    schema="softmax_backward(Tensor y, Tensor upstream, int dim, ScalarType dtype) -> Tensor",
    twin=_pytorchs_backward,
    problem=_backward_problem,
    choose=choose,
    config=config_for,
    allocate=lambda y, upstream, dim, dtype: _allocate(y, dim, dtype),
    launch=_launch_backward,
    without_backward="the kernels have no second derivatives",
)


@SOFTMAX.exported(scripted_as="aten::softmax")
def softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """`torch.softmax`, with gradients. Under CUDA autocast the result is fp32.

    The kernels take a CUDA tensor in fp32, fp16 or bf16, with rows of any width and alignment.
    """
    return SOFTMAX.run(input, dim, dtype)


def bind(variant: Variant) -> Callable[..., Any]:
    """Along the last axis. Given `upstream`, it returns the input's gradient too."""
    forward, backward = SOFTMAX.bind(variant), BACKWARD.bind(variant)

    def run(x: Tensor, upstream: Tensor | None = None) -> Any:
        y = forward(x, -1, None)
        return y if upstream is None else (y, backward(y, upstream, -1, x.dtype))

    return run

"""`cc.linear_cross_entropy`.

A mean or a sum is one number, so its gradient only scales those of the inputs. The forward pass
computes these while it has the logits, and the backward pass multiplies. Where each row has a
gradient of its own, the backward pass makes the logits again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.cross_entropy.arguments import require_classes, require_options
from cuda_cookbook.ops.linear_cross_entropy.chunks import sweep
from cuda_cookbook.ops.linear_cross_entropy.variants import IN_PLACE, config_for
from cuda_cookbook.ops.rows import count_and_width
from cuda_cookbook.ops.scripted import scripted_op
from cuda_cookbook.ops.training import with_gradients
from cuda_cookbook.runtime.fallback import strict
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import common_element, needs_gradient, same_shape

# The forward pass does not know the loss's scale, and a probability may be too small for fp16. So
# the logits' gradients, which lie within ±1, are lifted this much until they have been multiplied.
_FP16_LIFT = 2.0**14
_NAME = "cc.linear_cross_entropy"
_OPTIONS = "int ignore_index, str reduction, float label_smoothing"
_WANTED = "bool wants_dx, bool wants_dw"


def _twin(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    logits = linear(x, weight)
    loss = cross_entropy(
        logits.reshape(-1, logits.shape[-1]).to(torch.promote_types(logits.dtype, torch.float32)),
        target.reshape(-1),
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
    return loss.view(target.shape) if reduction == "none" else loss


def _check(x: Tensor, weight: Tensor, target: Tensor, *options: Any) -> None:
    if not all(isinstance(tensor, Tensor) for tensor in (x, weight, target)):
        raise CookbookError(f"{_NAME}: x, weight and target must be tensors")
    if x.dim() == 0 or weight.dim() != 2 or x.shape[-1] != weight.shape[1]:
        shapes = f"{tuple(x.shape)} and {tuple(weight.shape)}"
        raise CookbookError(f"{_NAME}: x must be [..., D] and weight [classes, D], not {shapes}")
    if not same_shape(target.shape, x.shape[:-1]):
        shapes = f"the shape {tuple(x.shape[:-1])}, not {tuple(target.shape)}"
        raise CookbookError(f"{_NAME}: target needs one class for each row of x, so {shapes}")


def _normalise(x: Tensor, weight: Tensor, target: Tensor, *options: Any) -> tuple[Any, ...]:
    wanted = needs_gradient(x), needs_gradient(weight)
    if x.dim() != 2:
        x, target = x.reshape(target.numel(), x.shape[-1]), target.reshape(-1)
    return x, weight, target, *options, *wanted


def _restore(results: tuple[Tensor, ...], x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    loss = results[0]
    return loss.view(x.shape[:-1]) if loss.dim() and x.dim() != 2 else loss


def _problem(x: Tensor, weight: Tensor, target: Tensor, *options: Any) -> str:
    require_options(*options[:3])
    require_classes(target, x.shape)
    if 0 in count_and_width(weight):
        raise UnsupportedError("the weight is empty")
    return common_element(x, weight)


def _empty_gradients(tensors: Any, wanted: Any, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """One that is not wanted has a single axis, and no elements."""
    pairs = zip(tensors, wanted, strict=True)
    return tuple(x.new_empty(x.shape if is_wanted else 0, dtype=dtype) for x, is_wanted in pairs)


def _if_wanted(gradient: Tensor) -> Tensor | None:
    return gradient if gradient.dim() == 2 else None


def _lift(x: Tensor) -> float:
    return _FP16_LIFT if x.dtype == torch.float16 else 1.0


def _allocate(x: Tensor, weight: Tensor, target: Tensor, *options: Any) -> tuple[Tensor, ...]:
    """The loss, and the gradients of the lifted sum of the rows' losses."""
    is_reduced = options[1] != "none"
    wanted = [is_reduced and is_wanted for is_wanted in options[3:]]
    loss = x.new_empty(() if is_reduced else target.shape, dtype=torch.float32)
    return loss, *_empty_gradients((x, weight), wanted, torch.float32)


def _launch(variant: Variant, element: str, run: Run, *given: Any) -> tuple[Tensor, ...]:
    x, weight, target, ignore_index, reduction, smoothing = given[:6]
    _, dx, dw = _allocate(*given)
    gradients = _if_wanted(dx), _if_wanted(dw)
    is_training = any(gradient is not None for gradient in gradients)
    scales = dx.new_full(target.shape, _lift(x)) if is_training else None
    loss = sweep(run, x, weight, target, (ignore_index, smoothing), scales, *gradients)
    if reduction != "none":
        loss = loss.sum() / (target != ignore_index).sum() if reduction == "mean" else loss.sum()
    return loss, dx, dw


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.options = inputs[3:6]
    ctx.save_for_backward(*inputs[:3], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if upstream is None:
        return ()
    wanted = ctx.needs_input_grad[:2]
    return tuple(map(_if_wanted, BACKWARD.run(*ctx.saved_tensors, upstream, *ctx.options, *wanted)))


def _product_flops(x: torch.Size, weight: torch.Size) -> int:
    return 2 * x[0] * x[1] * weight[0]


_operator = partial(
    Operator,
    name="linear_cross_entropy",
    choose=lambda element, card: IN_PLACE,
    config=config_for,
)

LINEAR_CROSS_ENTROPY = _operator(
    call_schema=f"linear_cross_entropy(Tensor x, Tensor weight, Tensor target, {_OPTIONS})"
    " -> Tensor",
    schema="linear_cross_entropy_forward(Tensor x, Tensor weight, Tensor target,"
    f" {_OPTIONS}, {_WANTED}) -> (Tensor, Tensor, Tensor)",
    twin=_twin,
    autocasts=True,
    check=_check,
    normalise=_normalise,
    restore=_restore,
    problem=_problem,
    allocate=_allocate,
    launch=_launch,
    save=_save,
    backward=_backward,
    flops=lambda x, weight, *rest: _product_flops(x, weight),
)


def _pytorchs_backward(x: Tensor, weight: Tensor, target: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """It can be differentiated again."""
    upstream, options, wanted = rest[2], rest[3:6], rest[6:]
    pull_back = torch.func.vjp(lambda a, b: _twin(a, b, target, *options), x, weight)[1]
    pairs = zip(pull_back(upstream), wanted, strict=True)
    return tuple(gradient if is_wanted else x.new_empty(0) for gradient, is_wanted in pairs)


def _launch_backward(variant: Variant, element: str, run: Run, *given: Any) -> tuple[Tensor, ...]:
    x, weight, target, dx, dw, upstream, ignore_index, reduction, smoothing, *wanted = given
    scale = upstream
    if reduction == "mean":  # where every row is ignored, the gradients are 0 and stay so
        scale = upstream / (target != ignore_index).sum().clamp_(min=1)
    if any(
        is_wanted and early.dim() != 2 for early, is_wanted in zip((dx, dw), wanted, strict=True)
    ):
        dx, dw = _empty_gradients((x, weight), wanted, torch.float32)
        scales, scalars = scale.expand(target.shape).contiguous(), (ignore_index, smoothing)
        sweep(run, x, weight, target, scalars, scales, _if_wanted(dx), _if_wanted(dw))
        return dx.to(x.dtype), dw.to(x.dtype)
    results, scale = _empty_gradients((x, weight), wanted, x.dtype), scale / _lift(x)
    for early, result, is_wanted in zip((dx, dw), results, wanted, strict=True):
        if is_wanted and len(result):
            run([early.contiguous(), scale.float()], [result])
    return results


BACKWARD = _operator(
    schema="linear_cross_entropy_backward(Tensor x, Tensor weight, Tensor target, Tensor dx,"
    f" Tensor dw, Tensor upstream, {_OPTIONS}, {_WANTED}) -> (Tensor, Tensor)",
    twin=_pytorchs_backward,
    problem=lambda *given: _problem(*given[:3], *given[6:]),
    allocate=lambda x, weight, *rest: _empty_gradients((x, weight), rest[-2:], x.dtype),
    launch=_launch_backward,
    without_backward="the kernel has no second derivatives",
    flops=lambda x, weight, *rest: sum(rest[-2:]) * _product_flops(x, weight),
)

_SCRIPTED = scripted_op(
    "scripted_linear_cross_entropy(Tensor x, Tensor weight, Tensor target, *,"
    " int ignore_index=-100, str reduction='mean', float label_smoothing=0.0) -> Tensor",
    _twin,
)


@LINEAR_CROSS_ENTROPY.exported(scripted_as=_SCRIPTED)
def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`F.cross_entropy(F.linear(x, weight).float(), target, ...)`, a chunk of logits at a time.

    `x` is [..., D], `weight` is [classes, D], and `target` has a class for each row of `x`. The
    loss is fp32, or fp64 for fp64 inputs. The products are `torch.matmul`'s; the loss and its
    gradient are our kernel's.
    """
    return LINEAR_CROSS_ENTROPY.run(x, weight, target, ignore_index, reduction, label_smoothing)


def bind(variant: Variant) -> Callable[..., Any]:
    """Given `upstream`, it returns the gradients of `x` and `weight` too."""
    # Under a dispatch mode, such as the fuzzer's, only the registered op has gradients.
    bound = LINEAR_CROSS_ENTROPY.run if variant == IN_PLACE else LINEAR_CROSS_ENTROPY.bind(variant)

    def run(
        x: Tensor,
        weight: Tensor,
        target: Tensor,
        upstream: Tensor | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> Any:
        with strict():
            options = (-100, reduction, label_smoothing)
            return with_gradients(bound, (x, weight), upstream, target, *options)

    return run

"""The kernels as registered ops, which autograd, torch.compile and dispatch modes can see."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import BuildError, CookbookError, UnsupportedError
from cuda_cookbook.ops.attention import launch
from cuda_cookbook.ops.attention.choice import build_failure, variant_on
from cuda_cookbook.ops.attention.pytorch import pytorch_gradients
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL
from cuda_cookbook.runtime.fallback import before_fallback, strictness, watch_strict

_FORWARD = "cuda_cookbook::attention_forward"
_BACKWARD = "cuda_cookbook::attention_backward"
_INPUTS = "Tensor query, Tensor key, Tensor value, Tensor? mask, float scale, bool causal"

# The outputs' strides follow the inputs', so the compiler must not rearrange those.
_TAGS = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
torch.library.define(_FORWARD, f"({_INPUTS}, bool save_stats) -> (Tensor, Tensor)", tags=_TAGS)
torch.library.define(
    _BACKWARD,
    f"(Tensor grad_out, Tensor out, Tensor stats, {_INPUTS}) -> (Tensor, Tensor, Tensor)",
    tags=_TAGS,
)
forward_op = torch.ops.cuda_cookbook.attention_forward.default
backward_op = torch.ops.cuda_cookbook.attention_backward.default


def _stats(query: Tensor, save_stats: bool) -> Tensor:
    return launch.empty_stats(query) if save_stats else query.new_empty(0, dtype=torch.float32)


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    save_stats: bool,
) -> tuple[Tensor, Tensor]:
    variant = HOPPER_KERNEL if save_stats else variant_on(query.device)
    if variant is None:
        raise UnsupportedError("no attention kernel runs on this GPU")
    stats = _stats(query, save_stats)
    wanted = stats if save_stats else None
    return launch.forward(variant, query, key, value, mask, scale, causal, wanted), stats


def _fake_forward(query: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    return launch.empty_output(query), _stats(query, save_stats=arguments[-1])


def _backward(
    grad_out: Tensor,
    out: Tensor,
    stats: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
) -> tuple[Tensor, ...]:
    from cuda_cookbook.ops.attention.backward import attention_backward

    inputs = (query, key, value)
    if out.numel() == 0 or key.size(2) == 0:
        return tuple(launch.empty_output(tensor).zero_() for tensor in inputs)
    q, k, v = map(launch.readable, inputs)
    found = attention_backward(grad_out, q, k, v, out, stats, mask, scale, causal)
    # A copy made only for its alignment has other strides than the fake op promises.
    return tuple(
        gradient if read is tensor else launch.empty_output(tensor).copy_(gradient)
        for gradient, read, tensor in zip(found, (q, k, v), inputs, strict=True)
    )


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(map(launch.empty_output, arguments[3:6]))


def save_for_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.scale, ctx.causal, save_stats = inputs
    if not save_stats:
        raise CookbookError("attention_forward needs save_stats=True when a gradient is wanted")
    ctx.save_for_backward(*output, *tensors)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.is_strict = watch_strict()


def gradients(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    out, stats, *tensors = ctx.saved_tensors
    inputs = (*tensors, ctx.scale, ctx.causal)
    others = (None,) * 4
    if grad_out is None:
        return (None, None, None, *others)
    if torch.is_grad_enabled():
        reason = "the kernels have no second derivatives"
    else:
        try:
            return (*backward_op(grad_out, out, stats, *inputs), *others)
        except BuildError as error:
            reason = build_failure(error)
    with strictness(ctx.is_strict()):
        before_fallback("attention", reason, on_gpu=True)
    return (*pytorch_gradients(grad_out, *inputs), *others)


torch.library.impl(_FORWARD, "CUDA", _forward)
torch.library.impl(_BACKWARD, "CUDA", _backward)
torch.library.register_fake(_FORWARD, _fake_forward)
torch.library.register_fake(_BACKWARD, _fake_backward)
torch.library.register_autograd(_FORWARD, gradients, setup_context=save_for_gradients)

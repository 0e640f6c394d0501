"""`cc.attention` and `cc.explain_attention`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention import arguments, pytorch, routing, variants
from cuda_cookbook.ops.attention.arguments import empty_like, readable
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention_backward.op import BACKWARD
from cuda_cookbook.runtime.dispatch import Explanation
from cuda_cookbook.runtime.kernel import card_of
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import needs_gradient

_LARGEST_SCALE = 1e30  # times log2(e), it must still fit fp32


def _normalise(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> tuple[Any, ...]:
    if dropout_p != 0:
        raise UnsupportedError("the kernels have no dropout")
    if scale is not None and not math.fabs(scale) <= _LARGEST_SCALE:
        raise UnsupportedError("the scale is huge or not finite")
    if mask is not None and needs_gradient(mask):
        raise UnsupportedError("the mask needs a gradient")
    training = needs_gradient(query, key, value)
    if training and "wgmma" not in card_of(query.device).instructions:
        raise UnsupportedError("a gradient is needed, and only the Hopper kernel has a backward")
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else float(scale)
    return (*arguments.on_four_axes(query, key, value, mask, grouped), scale, causal, training)


def _restore(results: tuple[Tensor, Tensor], *call: Any) -> Tensor:
    out, query, key, value = results[0], call[0], call[1], call[2]
    if query.ndim == key.ndim == value.ndim == 4:
        return out
    leading = arguments.leading_shape(query.shape, key.shape, value.shape, grouped=call[-1])
    return out.view(*leading, *out.shape[2:])


def _problem(query: Tensor, key: Tensor, value: Tensor, mask: Any, *options: Any) -> Problem:
    q, k, v = query.shape, key.shape, value.shape
    if v[3] != q[3]:
        raise UnsupportedError("value's head size differs from query's")
    if v[1] != k[1]:
        raise UnsupportedError("key and value have different numbers of heads")
    _, causal, training = options
    return arguments.problem_of(query, key, mask, causal, training)


def _allocate(query: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The output; and for the backward pass, each row's maximum and sum."""
    shape = (*query.shape[:3], 2) if rest[-1] else (0,)
    return empty_like(query), query.new_empty(shape, dtype=torch.float32)


def _launch(variant: Variant, problem: Problem, run: Run, *given: Any) -> tuple[Tensor, Tensor]:
    query, key, value, mask, scale, causal, training = given
    out, stats = _allocate(*given)
    if 0 in problem[:6]:
        return out.zero_(), stats
    if key.stride()[1] == 0 == value.stride(1):  # one head expanded to many is one group
        key, value = key[:, :1], value[:, :1]
    outputs = [out, stats if training else None]
    if variants.stores_scores(variant):
        outputs.append(query.new_empty((*query.shape[:3], problem.keys), dtype=torch.float32))
    run((readable(query), readable(key), readable(value), mask), outputs, (scale, causal))
    return out, stats


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[4:6]  # the scale, and whether it is causal
    ctx.save_for_backward(*output, *inputs[:4])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad_out is None:
        return ()
    return tuple(BACKWARD.run(grad_out, *ctx.saved_tensors, *ctx.options))


ATTENTION = Operator(
    name="attention",
    call_schema="attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask,"
    " float dropout_p, bool is_causal, float? scale, bool enable_gqa) -> Tensor",
    schema="attention_forward(Tensor query, Tensor key, Tensor value, Tensor? mask, float scale,"
    " bool causal, bool save_stats) -> (Tensor, Tensor)",
    twin=pytorch.sdpa,
    fallback=pytorch.fallback_for,
    autocasts=True,
    check=arguments.check,
    normalise=_normalise,
    restore=_restore,
    problem=_problem,
    choose=variants.choose,
    slower=routing.slower,
    config=variants.config_for,
    allocate=_allocate,
    launch=_launch,
    save=_save,
    backward=_backward,
    flops=lambda query, key, *rest: 4 * math.prod(query) * key[2],
)


@ATTENTION.exported(scripted_as="aten::scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A drop-in for `torch.nn.functional.scaled_dot_product_attention`, gradients included.

    Where no kernel of ours applies it calls PyTorch; `explain_attention` says which runs and why.
    """
    return ATTENTION.run(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


def explain_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Explanation:
    """What `attention` would run on these arguments: `.kernel` (or "torch"), and `.reason`."""
    return ATTENTION.explain(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


def bind(variant: Variant) -> Callable[..., Tensor]:
    """One variant, called like SDPA."""
    run = ATTENTION.bind(variant)

    def attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        return run(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)

    return attend

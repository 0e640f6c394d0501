"""`cc.attention` and `cc.explain_attention`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention import arguments, featured, pytorch, routing, variants
from cuda_cookbook.ops.attention.arguments import empty_output, readable
from cuda_cookbook.ops.attention.features import FeatureTensors, Options, require_scale
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention.workspace import planning_words
from cuda_cookbook.ops.attention_backward.op import differentiate
from cuda_cookbook.ops.attention_decode.launch import launch as decode
from cuda_cookbook.ops.attention_decode.variants import DECODE
from cuda_cookbook.runtime.dispatch import Explanation
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import common_element, is_on_gpu, needs_gradient

_HALVES = (torch.float16, torch.bfloat16)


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
        common_element(query, among=_HALVES)
        raise UnsupportedError("the rate of dropout is not a plain number")
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else float(scale)
    require_scale(scale)
    training = needs_gradient(query, key, value, mask)
    return (*arguments.on_four_axes(query, key, value, mask, grouped), scale, causal, training)


def _restore(results: tuple[Tensor, ...], *call: Any) -> Tensor:
    out, query, key, value = results[0], call[0], call[1], call[2]
    if query.ndim == key.ndim == value.ndim == 4:
        return out
    leading = arguments.leading_shape(query.shape, key.shape, value.shape, grouped=call[-1])
    return out.view(*leading, *out.shape[2:])


def _problem(query: Tensor, key: Tensor, value: Tensor, mask: Any, *options: Any) -> Problem:
    _, causal, training = options
    return arguments.problem_of(query, key, value, mask, causal, training)


def _allocate(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The output; and for the backward pass, each row's maximum and sum."""
    shape = (*query.shape[:3], 2) if rest[-1] else (0,)
    return empty_output(query, value), query.new_empty(shape, dtype=torch.float32)


def _launch(variant: Variant, problem: Problem, run: Run, *given: Any) -> tuple[Tensor, Tensor]:
    query, key, value, mask, scale, causal, training = given
    out, stats = _allocate(*given)
    if 0 in problem[:6]:
        return out.zero_(), stats
    if arguments.is_one_head(key, value):
        key, value = key[:, :1], value[:, :1]
    if variant is DECODE:
        inputs = (readable(query), readable(key), readable(value), mask)
        decode(variant, problem, run, *inputs, out, scale, causal)
        return out, stats
    outputs = [out, stats if training else None]
    if variants.stores_scores(variant):
        outputs.append(query.new_empty((*query.shape[:3], problem.keys), dtype=torch.float32))
    elif problem.has_tile_map and variant.needs == "wgmma":
        outputs.append(stats.new_empty(planning_words(problem, mask, None)))
    run((readable(query), readable(key), readable(value), mask), outputs, (scale, causal))
    return out, stats


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = Options(*inputs[4:6])
    ctx.save_for_backward(*output, *inputs[:4])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad_out is None:
        return ()
    return differentiate(grad_out, None, ctx.saved_tensors, ctx.options, ctx.needs_input_grad[3])[
        :4
    ]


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
    flops=featured.flops,
)


def _without_seed(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *call: function(*call[:4], *call[5:])


def _normalise_dropout(*call: Any) -> tuple[Any, ...]:
    seed, dropout_p = call[4:6]
    *tensors, scale, causal, training = _normalise(*call[:4], 0.0, *call[6:])  # type: ignore[call-arg]
    options = Options(scale, causal, dropout_p=float(dropout_p))
    return (*tensors, *FeatureTensors(seed=seed), *options, False, training)


# SDPA's arguments with a seed among them, so that whoever records the call also sees its draw.
_WITH_DROPOUT = featured.featured_operator(
    "attention_dropout_forward",
    name="attention",
    call_schema="attention_dropout(Tensor query, Tensor key, Tensor value, Tensor? attn_mask,"
    " Tensor seed, float dropout_p, bool is_causal, float? scale, bool enable_gqa) -> Tensor",
    twin=_without_seed(pytorch.sdpa),
    fallback=lambda reason, *call: _without_seed(
        pytorch.fallback_for(reason, *call[:4], *call[5:])
    ),
    check=_without_seed(arguments.check),
    normalise=_normalise_dropout,
    restore=_restore,
)


def _takes_a_seed(query: Tensor, dropout_p: float) -> bool:
    """A call that is bound for PyTorch draws nothing, and so drops what SDPA would."""
    if not (isinstance(dropout_p, (float, int)) and dropout_p != 0 and is_on_gpu(query)):
        return False
    return query.dtype in _HALVES or torch.is_autocast_enabled("cuda")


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
    if _takes_a_seed(query, dropout_p):
        seed = featured.draw_seed(query.device)
        return _WITH_DROPOUT.run(
            query, key, value, attn_mask, seed, dropout_p, is_causal, scale, enable_gqa
        )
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
    options = (dropout_p, is_causal, scale, enable_gqa)
    if _takes_a_seed(query, dropout_p):
        seed = torch.empty(1, dtype=torch.int64, device=query.device)
        return _WITH_DROPOUT.explain(query, key, value, attn_mask, seed, *options)
    return ATTENTION.explain(query, key, value, attn_mask, *options)


def bind(variant: Variant) -> Callable[..., Tensor]:
    """One variant, called like SDPA."""
    run, run_with_dropout = ATTENTION.bind(variant), _WITH_DROPOUT.bind(variant)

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
        options = (dropout_p, is_causal, scale, enable_gqa)
        if _takes_a_seed(query, dropout_p):
            seed = featured.draw_seed(query.device)
            return run_with_dropout(query, key, value, attn_mask, seed, *options)
        return run(query, key, value, attn_mask, *options)

    return attend

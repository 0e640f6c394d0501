"""Gives the harness one rung, called like SDPA. Users reach the kernel through `cc.attention` and
through `kvcache.py`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention import op as prefill
from cuda_cookbook.ops.attention.arguments import readable
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.ops.attention.variants import PORTABLE
from cuda_cookbook.ops.attention_decode import variants
from cuda_cookbook.ops.attention_decode.launch import launch
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import common_element


def _problem(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> Problem:
    (batch, heads, queries, dim), (_, kv_heads, keys, _) = query.shape, key.shape
    element = common_element(query, key, value, among=(torch.float16, torch.bfloat16))
    kind = MaskKind.NONE if mask is None else MaskKind.GENERAL
    return Problem(batch, heads, kv_heads, queries, keys, dim, element, causal, kind)


def _allocate(query: Tensor, *_: Any) -> Tensor:
    return query.new_empty(query.shape)


def _launch(variant: Variant, problem: Problem, run: Run, *given: Any) -> Tensor:
    query, key, value, mask, scale, causal = given
    out = _allocate(query)
    mask = None if mask is None else mask.expand(*query.shape[:3], problem.keys)
    inputs = readable(query), readable(key), readable(value), mask
    launch(variant, problem, run, *inputs, out, scale, causal)
    return out


_RUNGS = Operator(
    name="attention",
    schema="attention_decode(Tensor query, Tensor key, Tensor value, Tensor? mask, float scale,"
    " bool causal) -> Tensor",
    twin=lambda query, key, value, mask, scale, causal: scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=True
    ),
    problem=_problem,
    choose=lambda problem, card: variants.DECODE,
    config=variants.config_for,
    allocate=_allocate,
    launch=_launch,
)


def bind(variant: Variant) -> Callable[..., Tensor]:
    if variant.source == PORTABLE.source:
        return prefill.bind(PORTABLE)
    run = _RUNGS.bind(variant)

    def attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        scale = query.shape[3] ** -0.5 if scale is None else scale
        return run(query, key, value, attn_mask, scale, is_causal)

    return attend

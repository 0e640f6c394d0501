"""Attention's backward pass, on [batch, heads, rows, columns] tensors."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.arguments import empty_like, problem_of, readable
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention.pytorch import gradients
from cuda_cookbook.ops.attention_backward.schedule import schedule_for
from cuda_cookbook.ops.attention_backward.variants import SHIPPED, config_for
from cuda_cookbook.ops.baselines import through_autograd
from cuda_cookbook.runtime.fallback import strict
from cuda_cookbook.runtime.kernel import card_of
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run

Gradients = tuple[Tensor, ...]


def _problem(grad_out: Tensor, out: Tensor, stats: Tensor, *inputs: Any) -> Problem:
    query, key, _, mask, _, causal = inputs
    if stats.dim() != 4:
        raise UnsupportedError("the forward pass was traced without gradients")
    return problem_of(query, key, mask, causal, training=True)


def _allocate(grad_out: Tensor, out: Tensor, stats: Tensor, *inputs: Any) -> Gradients:
    return tuple(map(empty_like, inputs[:3]))


def _launch(variant: Variant, problem: Problem, run: Run, *given: Any) -> Gradients:
    grad_out, out, stats, query, key, value, mask, scale, _ = given
    dq, dk, dv = _allocate(*given)
    if out.numel() == 0 or problem.keys == 0:
        return dq.zero_(), dk.zero_(), dv.zero_()
    schedule = schedule_for(problem, card_of(query.device).sm_count)
    parts = [dk, dv]
    if schedule.shares > 1:
        shape = (problem.batch, problem.kv_heads * schedule.shares, problem.keys, problem.dim)
        parts = [key.new_empty(shape), value.new_empty(shape)]
    grad_out, out, query, key, value = map(readable, (grad_out, out, query, key, value))
    run(
        (grad_out, out, stats.contiguous(), query, key, value, mask),
        (dq, *parts, stats.new_empty(schedule.workspace_floats)),
        (scale, torch.are_deterministic_algorithms_enabled(), schedule.heads_per_band),
    )
    if schedule.shares > 1:
        for part, whole in zip(parts, (dk, dv), strict=True):
            torch.sum(part.unflatten(1, (-1, schedule.shares)), 2, out=whole)
    return dq, dk, dv


BACKWARD = Operator(
    name="attention",
    schema="attention_backward(Tensor grad_out, Tensor out, Tensor stats, Tensor query, Tensor key,"
    " Tensor value, Tensor? mask, float scale, bool causal) -> (Tensor, Tensor, Tensor)",
    twin=lambda grad_out, out, stats, *inputs: gradients(grad_out, *inputs),
    settings=torch.are_deterministic_algorithms_enabled,
    problem=_problem,
    choose=lambda problem, card: SHIPPED,
    config=config_for,
    allocate=_allocate,
    launch=_launch,
    without_backward="the kernels have no second derivatives",
    flops=lambda grad_out, out, stats, query, key, *rest: 10 * math.prod(query) * key[2],
)


def bind(variant: Variant) -> Callable[..., Gradients]:
    """Both passes: (query, key, value, grad_out, ...) gives (dq, dk, dv)."""
    from cuda_cookbook.ops.attention.op import ATTENTION, attention

    backward = BACKWARD.bind(variant)

    def shipped(*tensors: Tensor, **options: Any) -> Gradients:
        with strict():
            return through_autograd(attention, *tensors, **options)

    def rung(*tensors: Tensor, **options: Any) -> Gradients:
        *inputs, grad_out = tensors
        if unknown := options.keys() - {"is_causal", "scale", "enable_gqa"}:
            raise UnsupportedError(f"this rung takes no {unknown.pop()}")
        scale = options.get("scale", inputs[0].size(3) ** -0.5)
        given = (*inputs, None, scale, options.get("is_causal", False))
        return backward(grad_out, *ATTENTION.kernel_op(*given, True), *given)

    return shipped if variant == SHIPPED else rung

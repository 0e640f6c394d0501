"""Runs the backward kernel on [batch, heads, rows, columns] tensors."""

from functools import lru_cache

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.launch import problem_of, readable
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention_backward.schedule import Schedule, schedule_for
from cuda_cookbook.ops.attention_backward.variants import SHIPPED, unit_for
from cuda_cookbook.runtime.kernel import Kernel, load


def attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    stats: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    variant: Variant = SHIPPED,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of query, key and value, which must be non-empty and `readable` as they are."""
    problem = problem_of(query, key, mask, causal)
    kernel = _shipped_kernel(problem) if variant is SHIPPED else load(unit_for(variant, problem))
    schedule = _schedule_on(query.device, problem)
    dq, dk, dv = torch.empty_like(query), torch.empty_like(key), torch.empty_like(value)
    parts = [dk, dv]
    if schedule.shares > 1:
        shape = (problem.batch, problem.kv_heads * schedule.shares, problem.keys, problem.dim)
        parts = [key.new_empty(shape), value.new_empty(shape)]
    kernel(
        (readable(grad_out), query, key, value, readable(out), stats.contiguous(), mask),
        (dq, *parts, stats.new_empty(schedule.workspace_floats)),
        (scale, torch.are_deterministic_algorithms_enabled(), schedule.heads_per_band),
    )
    if schedule.shares > 1:
        for part, whole in zip(parts, (dk, dv), strict=True):
            torch.sum(part.unflatten(1, (-1, schedule.shares)), 2, out=whole)
    return dq, dk, dv


@lru_cache(maxsize=256)
def _shipped_kernel(problem: Problem) -> Kernel:
    return load(unit_for(SHIPPED, problem))


@lru_cache(maxsize=256)
def _schedule_on(device: torch.device, problem: Problem) -> Schedule:
    return schedule_for(problem, torch.cuda.get_device_properties(device).multi_processor_count)

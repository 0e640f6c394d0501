"""Attention's backward pass, on [batch, heads, rows, columns] tensors."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.arguments import empty_like, problem_of, readable
from cuda_cookbook.ops.attention.features import (
    FEATURE_SCHEMA,
    OPTION_SCHEMA,
    FeatureTensors,
    Options,
    with_features,
)
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention.workspace import planning_words, sequences_of
from cuda_cookbook.ops.attention_backward import portable_variants, pytorch
from cuda_cookbook.ops.attention_backward.schedule import schedule_for, workspace_words
from cuda_cookbook.ops.attention_backward.variants import choose, config_for
from cuda_cookbook.ops.baselines import through_autograd
from cuda_cookbook.runtime.fallback import strict
from cuda_cookbook.runtime.kernel import PORTABLE_VARIABLE, card_of
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.private import example_size
from cuda_cookbook.runtime.tensors import starts_aligned

Gradients = tuple[Tensor, ...]

_ROW_ALIGNMENT = 8  # elements in 16 bytes


def _parts(given: tuple[Any, ...]) -> tuple[FeatureTensors, Options]:
    return FeatureTensors(*given[8:12]), Options(*given[12:-1])


def _problem(*given: Any) -> Problem:
    (stats, query, key, value, mask), (tensors, options) = given[2:7], _parts(given)
    if stats.dim() != 4:
        raise UnsupportedError("the forward pass was traced without gradients")
    problem = problem_of(query, key, value, mask, options.causal, training=True)
    is_aligned = mask is not None and mask.dtype == query.dtype and _lies_in_pieces(mask)
    # The sinks are in the statistics already.
    return with_features(problem, tensors, options)._replace(
        sinks=False, mask_gradient=given[-1], mask_is_aligned=is_aligned
    )


def _lies_in_pieces(mask: Tensor) -> bool:
    *outer, (keys, key_stride) = (
        (example_size(n), example_size(gap))
        for n, gap in zip(mask.shape, mask.stride(), strict=True)
    )
    rows_fit = all(size == 1 or stride % _ROW_ALIGNMENT == 0 for size, stride in outer)
    return rows_fit and key_stride == 1 and keys % _ROW_ALIGNMENT == 0 and starts_aligned(mask)


def _allocate(*given: Any) -> Gradients:
    """dQ, dK and dV; then, if they are wanted, the mask's gradient and each row's for its sink."""
    stats, query, key, value = given[2:6]
    batch, heads, queries, _ = query.shape
    # The kernels store several entries at once, so each row is padded, the last one too.
    padded = (key.size(2) + _ROW_ALIGNMENT - 1) // _ROW_ALIGNMENT * _ROW_ALIGNMENT
    of_mask = query.new_empty((batch, heads, queries, padded) if given[-1] else (0,))
    of_sinks = stats.new_empty((0,) if given[8] is None else (batch, heads, queries))
    return empty_like(query), empty_like(key), empty_like(value), of_mask, of_sinks


def _launch(variant: Variant, problem: Problem, run: Run, *given: Any) -> Gradients:
    (grad_out, out, stats, query, key, value, mask, grad_lse), (tensors, options) = (
        given[:8],
        _parts(given),
    )
    dq, dk, dv, of_mask, of_sinks = gradients = _allocate(*given)
    if out.numel() == 0 or problem.keys == 0:
        for gradient in gradients:
            gradient.zero_()
        if grad_lse is not None and tensors.sinks is not None:
            of_sinks.copy_(grad_lse)
        return gradients

    # An item reads one matrix of a boolean mask for all its heads.
    apart = mask is not None and not problem.is_additive and mask.stride(1) != 0
    span = options.left + options.right + 1 if min(options.left, options.right) >= 0 else None
    sequences = sequences_of(tensors.query_offsets)
    schedule = schedule_for(problem, card_of(query.device).sm_count, window=span, heads_apart=apart)
    shares: list[Tensor | None] = [None, None]
    if schedule.shares > 1:
        heads = problem.kv_heads * schedule.shares
        shares = [x.new_empty((problem.batch, heads, *x.shape[2:])) for x in (key, value)]
    if variant.needs == "wgmma":
        words = workspace_words(problem, sequences)
        words += planning_words(problem, mask, tensors.query_offsets)
    else:
        words = portable_variants.workspace_words(variant, problem, sequences)
        words += planning_words(problem, None, tensors.query_offsets)
    grad_out, out, query, key, value = map(readable, (grad_out, out, query, key, value))
    small = (x if x is None else x.contiguous() for x in (grad_lse, *tensors))
    optional = (
        of_mask if problem.mask_gradient else None,
        of_sinks if of_sinks.numel() else None,
    )
    deterministic = options.deterministic or torch.are_deterministic_algorithms_enabled()
    run(
        (grad_out, out, stats.contiguous(), query, key, value, mask, *small),
        (dq, dk, dv, *optional, stats.new_empty(words), *shares),
        (
            options.scale,
            problem.causal,
            options.left,
            options.right,
            options.cap,
            options.dropout_p,
            deterministic,
            schedule.heads_per_band,
        ),
    )
    return gradients


def _twin(grad_out: Tensor, out: Tensor, stats: Tensor, *rest: Any) -> tuple[Tensor | None, ...]:
    return pytorch.gradients(grad_out, rest[4], *rest[:4], *_parts((grad_out, out, stats, *rest)))  # type: ignore[call-arg]


def _flops(
    grad_out: torch.Size, out: Any, stats: Any, query: torch.Size, key: torch.Size, *rest: Any
) -> int:
    return 2 * math.prod(query[:3]) * key[2] * (3 * query[3] + 2 * grad_out[3])


BACKWARD = Operator(
    name="attention",
    schema="attention_backward(Tensor grad_out, Tensor out, Tensor stats, Tensor query, Tensor key,"
    f" Tensor value, Tensor? mask, Tensor? grad_lse, {FEATURE_SCHEMA}, {OPTION_SCHEMA},"
    " bool mask_gradient) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    twin=_twin,
    settings=torch.are_deterministic_algorithms_enabled,
    problem=_problem,
    choose=choose,
    config=config_for,
    allocate=_allocate,
    launch=_launch,
    without_backward="the kernels have no second derivatives",
    flops=_flops,
)


def differentiate(
    grad_out: Tensor,
    grad_lse: Tensor | None,
    saved: tuple[Any, ...],
    options: Options,
    mask_gradient: bool,
) -> tuple[Tensor | None, ...]:
    """The gradients of query, key, value, mask and sinks.

    `saved` is the output, the statistics, query, key, value, mask, and any FeatureTensors.
    """
    tensors = saved[6:] or FeatureTensors()
    *found, of_mask, of_sinks = BACKWARD.run(
        grad_out, *saved[:6], grad_lse, *tensors, *options, mask_gradient
    )
    has_sinks = tensors[0] is not None and of_sinks is not None
    of_mask = of_mask[..., : saved[3].size(2)] if mask_gradient else None
    return *found, of_mask, of_sinks.sum((0, 2)) if has_sinks else None


@contextmanager
def kernels_like(variant: Variant) -> Iterator[None]:
    """Makes both passes choose the portable kernels, or Hopper's, as `variant` is one or the other.

    Through the environment, since autograd runs the backward pass on a thread of its own.
    """
    before = os.environb.get(PORTABLE_VARIABLE)
    os.environb[PORTABLE_VARIABLE] = b"0" if variant.needs == "wgmma" else b"1"
    try:
        yield
    finally:
        if before is None:
            del os.environb[PORTABLE_VARIABLE]
        else:
            os.environb[PORTABLE_VARIABLE] = before


def bind(variant: Variant) -> Callable[..., Gradients]:
    """Both passes: (query, key, value, grad_out, ...) gives (dq, dk, dv)."""
    from cuda_cookbook.ops.attention.op import ATTENTION, attention

    backward = BACKWARD.bind(variant)

    def shipped(*tensors: Tensor, **options: Any) -> Gradients:
        query, key, value = tensors[:3]
        config_for(variant, problem_of(query, key, value, None, False, True), card_of(query.device))
        with strict(), kernels_like(variant):
            return through_autograd(attention, *tensors, **options)

    def rung(*tensors: Tensor, **options: Any) -> Gradients:
        query, key, value, grad_out, *others = tensors
        if unknown := options.keys() - {"is_causal", "scale", "enable_gqa"} or ["mask"] * len(
            others
        ):
            raise UnsupportedError(f"this rung takes no {next(iter(unknown))}")
        given = Options(
            options.get("scale", query.size(3) ** -0.5), options.get("is_causal", False)
        )
        with kernels_like(variant):
            out, stats = ATTENTION.kernel_op(query, key, value, None, *given[:2], True)
        return backward(
            grad_out, out, stats, query, key, value, None, None, *FeatureTensors(), *given, False
        )[:3]

    return shipped if variant.shipped else rung

"""The operator behind every call that SDPA's arguments cannot describe, or that needs a seed."""

import math
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention import variants
from cuda_cookbook.ops.attention.arguments import empty_output, is_one_head, problem_of, readable
from cuda_cookbook.ops.attention.features import (
    FEATURE_SCHEMA,
    OPTION_SCHEMA,
    FeatureTensors,
    Options,
    with_features,
)
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention.workspace import planning_words
from cuda_cookbook.ops.attention_backward.op import differentiate
from cuda_cookbook.ops.attention_decode.launch import launch as decode
from cuda_cookbook.ops.attention_decode.variants import DECODE
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run

Results = tuple[Tensor, Tensor, Tensor]  # the output, the rows' statistics, their log-sum-exp


def draw_seed(device: torch.device) -> Tensor:
    """By an op of PyTorch's own, so that graphs, checkpointing and compilers see it as random."""
    return torch.randint(1 << 62, (1,), dtype=torch.int64, device=device)


def _parts(given: tuple[Any, ...]) -> tuple[FeatureTensors, Options]:
    return FeatureTensors(*given[4:8]), Options(*given[8:-2])


def _problem(*given: Any) -> Problem:
    (query, key, value, mask), (tensors, options), (wants_lse, training) = (
        given[:4],
        _parts(given),
        given[-2:],
    )
    problem = problem_of(query, key, value, mask, options.causal, training or wants_lse)
    return with_features(problem, tensors, options)._replace(lse=wants_lse)


def _allocate(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Results:
    wants_lse, training = rest[-2:]
    rows = query.shape[:3]
    stats = query.new_empty((*rows, 2) if training or wants_lse else (0,), dtype=torch.float32)
    return empty_output(query, value), stats, stats.new_empty(rows if wants_lse else (0,))


def _launch(variant: Variant, problem: Problem, run: Run, *given: Any) -> Results:
    (query, key, value, mask), (tensors, options) = given[:4], _parts(given)
    out, stats, lse = _allocate(*given)
    if is_one_head(key, value):
        key, value = key[:, :1], value[:, :1]
    if 0 in problem[:6]:
        out.zero_()
        stats.zero_()
        if tensors.sinks is not None and stats.numel():
            stats[..., 0], stats[..., 1] = tensors.sinks[:, None], 1
    elif variant is DECODE:
        inputs = (readable(query), readable(key), readable(value), mask)
        decode(variant, problem, run, *inputs, out, options.scale, problem.causal)
    else:
        mapped = mask if variant.needs == "wgmma" else None  # only Hopper has tile maps
        words = planning_words(problem, mapped, tensors.query_offsets)
        run(
            (
                readable(query),
                readable(key),
                readable(value),
                mask,
                *(x if x is None else x.contiguous() for x in tensors),
            ),
            (out, stats if stats.numel() else None, stats.new_empty(words) if words else None),
            (
                options.scale,
                problem.causal,
                options.left,
                options.right,
                options.cap,
                options.dropout_p,
            ),
        )
    if lse.numel():
        torch.add(stats[..., 0], stats[..., 1].log(), out=lse)
    return out, stats, lse


def _save(ctx: Any, inputs: tuple[Any, ...], output: Results) -> None:
    ctx.options = Options(*inputs[8:-2])
    ctx.save_for_backward(*output[:2], *inputs[:8])
    ctx.mark_non_differentiable(*(output[1:2] if inputs[-2] else output[1:]))
    ctx.set_materialize_grads(False)


def _backward(
    ctx: Any, grad_out: Tensor | None, _: None, grad_lse: Tensor | None
) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    if grad_out is None:
        if grad_lse is None:
            return ()
        grad_out = torch.zeros_like(saved[0])
    if grad_lse is not None and grad_lse.dim() != 3:  # a compiler's zeros for the empty output
        grad_lse = None
    return differentiate(grad_out, grad_lse, saved, ctx.options, ctx.needs_input_grad[3])


def flops(query: torch.Size, key: torch.Size, value: torch.Size, *rest: Any) -> int:
    """As PyTorch counts SDPA: every score, hidden or not."""
    return 2 * math.prod(query[:3]) * key[2] * (query[3] + value[3])


def featured_operator(kernel_name: str, **fields: Any) -> Operator:
    """`fields` give the way from a call's arguments to the kernel's, and back."""
    kernel_side: dict[str, Any] = {
        "schema": f"{kernel_name}(Tensor query, Tensor key, Tensor value, Tensor? mask,"
        f" {FEATURE_SCHEMA}, {OPTION_SCHEMA}, bool wants_lse, bool training)"
        " -> (Tensor, Tensor, Tensor)",
        "autocasts": True,
        "problem": _problem,
        "choose": variants.choose,
        "config": variants.config_for,
        "allocate": _allocate,
        "launch": _launch,
        "save": _save,
        "backward": _backward,
        "flops": flops,
    }
    return Operator(**kernel_side | fields)

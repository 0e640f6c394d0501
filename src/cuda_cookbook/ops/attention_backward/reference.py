"""The inputs, and the gradients' formula, a chunk of the scores at a time."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.attention.reference import (
    dropout_factors,
    for_each_head,
    probabilities,
    scale_of,
)
from cuda_cookbook.ops.attention.reference import inputs as forward_inputs

Gradients = tuple[Tensor, ...]


def inputs(case: Case, draw: Draw) -> Arguments:
    """Attention's arguments, with the output's gradient after the value."""
    forward = forward_inputs(case, draw)
    query, _, value = forward.args
    shape = (*query.shape[:3], value.size(3))
    if case.get("broadcast_gradient"):  # as `out.sum().backward()` gives
        grad_out = draw(1, 1, 1, 1, dtype=query.dtype).expand(shape)
    else:
        grad_out = draw(*shape, dtype=query.dtype)
    wanted = {"mask_gradient": True} if case.get("mask_gradient") else {}
    return Arguments((*forward.args, grad_out), {**forward.kwargs, **wanted})


def reference(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad_out: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    dropout_p: float = 0.0,
    seed: int | None = None,
    mask_gradient: bool = False,
) -> Gradients:
    """Takes [batch, heads, rows, columns] tensors, and works in float64 throughout."""
    wide = torch.float64
    options = (is_causal, scale, dropout_p, seed, mask_gradient)
    return _formula(wide, wide, query, key, value, grad_out, attn_mask, *options)


def yardstick(query: Tensor, *rest: Any, enable_gqa: bool = False, **options: Any) -> Gradients:
    """Scores and softmax in fp32; only P and the results of each pass are rounded."""
    return _formula(torch.float32, query.dtype, query, *rest, **options)


def _formula(
    working: torch.dtype,
    stored: torch.dtype,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad_out: Tensor,
    attn_mask: Any = None,
    is_causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
    seed: int | None = None,
    mask_gradient: bool = False,
) -> Gradients:
    def rounded(tensor: Tensor) -> Tensor:
        return tensor.to(stored).to(working)

    def summed_over_groups(tensor: Tensor) -> Tensor:
        return tensor.unflatten(1, (-1, group)).sum(2)

    group = query.size(1) // key.size(1)
    dq, dk, dv = (t.new_zeros(t.shape, dtype=working) for t in (query, key, value))
    dmask = attn_mask.new_zeros(attn_mask.shape, dtype=working) if mask_gradient else None
    for chunk, p in probabilities(working, query, key, attn_mask, is_causal, scale):
        sequences = chunk[0]
        q, do = query[chunk].to(working), grad_out[chunk].to(working)
        k, v = (for_each_head(t[sequences], query.size(1), working) for t in (key, value))
        kept_p = rounded_p = rounded(p)
        dp = do @ v.mT
        if dropout_p:
            kept = dropout_factors(chunk, p, dropout_p, seed)
            kept_p, dp = rounded(p * kept), dp * kept
        if stored == working:
            # The same as below, but it cancels exactly in a row that attends to a single key.
            delta = (p * dp).sum(-1, keepdim=True)
        else:
            delta = (do * rounded(kept_p @ v)).sum(-1, keepdim=True)
        ds = dp.sub_(delta).mul_(rounded_p)
        dq[chunk] = ds @ k * scale_of(query, scale)
        dk[sequences] += summed_over_groups(ds.mT @ q * scale_of(query, scale))
        dv[sequences] += summed_over_groups(kept_p.mT @ do)
        if dmask is not None:
            place = (
                part if n > 1 else slice(None)
                for part, n in zip(chunk, dmask.shape[:3], strict=True)
            )
            own = dmask[tuple(place)]
            own += ds.sum_to_size(own.shape)
    gradients = dq.to(stored), dk.to(stored), dv.to(stored)
    if dmask is None:
        return gradients
    return *gradients, dmask.to(stored if stored == torch.float64 else attn_mask.dtype)

"""The inputs, and the gradients' formula, a chunk of the scores at a time."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.attention.call import Call
from cuda_cookbook.ops.attention.inputs import inputs as forward_inputs
from cuda_cookbook.ops.attention.reference import probabilities

Gradients = tuple[Tensor, Tensor, Tensor]


def inputs(case: Case, draw: Draw) -> Arguments:
    """Attention's arguments, with the output's gradient after the value."""
    forward = forward_inputs(case, draw)
    query = forward.args[0]
    if case.get("broadcast_gradient"):  # as `out.sum().backward()` gives
        grad_out = draw(1, 1, 1, 1, dtype=query.dtype).expand(query.shape)
    else:
        grad_out = draw(*query.shape, dtype=query.dtype)
    return Arguments((*forward.args, grad_out), forward.kwargs)


def reference(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad_out: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Gradients:
    """Takes [batch, heads, rows, columns] tensors, and works in float64 throughout."""
    call = Call(query, key, value, attn_mask, 0.0, is_causal, scale, enable_gqa)
    return _formula(call, grad_out, torch.float64, torch.float64)


def yardstick(
    query: Tensor, key: Tensor, value: Tensor, grad_out: Tensor, **options: Any
) -> Gradients:
    """Scores and softmax in fp32; only P and the results of each pass are rounded."""
    return _formula(Call(query, key, value, **options), grad_out, torch.float32, query.dtype)


def _formula(call: Call, grad_out: Tensor, working: torch.dtype, stored: torch.dtype) -> Gradients:
    def rounded(tensor: Tensor) -> Tensor:
        return tensor.to(stored).to(working)

    def summed_over_groups(tensor: Tensor) -> Tensor:
        return tensor.unflatten(1, (-1, group)).sum(2)

    group = call.query.size(1) // call.key.size(1)
    dq, dk, dv = (t.new_zeros(t.shape, dtype=working) for t in (call.query, call.key, call.value))
    for chunk, p in probabilities(call, working):
        sequences = chunk[0]
        q, do = call.query[chunk].to(working), grad_out[chunk].to(working)
        k, v = (
            t[sequences].to(working).repeat_interleave(group, 1) for t in (call.key, call.value)
        )
        rounded_p, dp = rounded(p), do @ v.mT
        if stored == working:
            # The same as below, but it cancels exactly in a row that attends to a single key.
            delta = (p * dp).sum(-1, keepdim=True)
        else:
            delta = (do * rounded(rounded_p @ v)).sum(-1, keepdim=True)
        ds = dp.sub_(delta).mul_(rounded_p)
        dq[chunk] = ds @ k * call.softmax_scale
        dk[sequences] += summed_over_groups(ds.mT @ q * call.softmax_scale)
        dv[sequences] += summed_over_groups(rounded_p.mT @ do)
    return dq.to(stored), dk.to(stored), dv.to(stored)

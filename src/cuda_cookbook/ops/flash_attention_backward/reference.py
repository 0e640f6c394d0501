"""The inputs, and the gradients' formula, a sequence and a chunk of its scores at a time."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.attention.reference import scale_of
from cuda_cookbook.ops.flash_attention.cases import NO_LIMIT
from cuda_cookbook.ops.flash_attention.reference import Options, by_heads, pieces, poison
from cuda_cookbook.ops.flash_attention.reference import inputs as forward_inputs

Gradients = tuple[Tensor, ...]


def inputs(case: Case, draw: Draw) -> Arguments:
    """The forward pass's arguments, with the gradient of each of its results."""
    forward = forward_inputs(case, draw)
    (q, _, v), options = forward.args, dict(forward.kwargs)
    if case.get("broadcast_gradient"):  # as `out.sum().backward()` gives
        grad_out = draw(1, 1, 1, dtype=q.dtype).expand(*q.shape[:-1], v.size(-1))
    else:
        grad_out = draw(*q.shape[:-1], v.size(-1), dtype=q.dtype)
    poison(case, (grad_out,))
    if options.pop("return_lse", False):
        options["grad_lse"] = draw(*q.shape[:-3], q.size(-2), q.size(-3), dtype="fp32")
    return Arguments((*forward.args, grad_out), options)


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    grad_out: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen: int = 0,
    left: int = NO_LIMIT,
    right: int = NO_LIMIT,
    softmax_scale: float | None = None,
    softcap: float = 0.0,
    learnable_sink: Tensor | None = None,
    dropout_p: float = 0.0,
    seed: Tensor | None = None,
    grad_lse: Tensor | None = None,
) -> Gradients:
    """Of q, k, v and any sink, in float64 throughout."""
    band = (cu_seqlens_q, cu_seqlens_k, max_seqlen, left, right)
    options = Options(*band, softmax_scale, softcap, learnable_sink, dropout_p, seed)
    return _formula(torch.float64, torch.float64, (q, k, v, grad_out), grad_lse, options)


def yardstick(*tensors: Tensor, grad_lse: Tensor | None = None, **options: Any) -> Gradients:
    """Scores and softmax in fp32; only P and the results of each pass are rounded."""
    return _formula(torch.float32, tensors[0].dtype, tensors, grad_lse, Options(**options))


def _formula(
    working: torch.dtype,
    stored: torch.dtype,
    tensors: tuple[Tensor, ...],
    grad_lse: Tensor | None,
    options: Options,
) -> Gradients:
    def rounded(tensor: Tensor) -> Tensor:
        return tensor.to(stored).to(working)

    def summed_over_groups(tensor: Tensor) -> Tensor:
        return tensor.unflatten(1, (k.size(-2), q.size(-2) // k.size(-2))).sum(2)

    q, k, v, grad_out = tensors
    sinks, scale = options.learnable_sink, scale_of(q, options.softmax_scale)
    dq, dk, dv = (t.new_zeros(t.shape, dtype=working) for t in (q, k, v))
    dsinks = q.new_zeros(q.size(-2), dtype=working)
    for piece in pieces(working, q, k, v, options):
        do = by_heads(grad_out)[:, :, piece.rows].to(working)
        kept_p, dp = rounded(piece.weights * piece.kept), do @ piece.v.mT * piece.kept
        if stored == working:
            # The same as below, but it cancels exactly in a row that attends to a single key.
            delta = (piece.weights * dp).sum(3)
        else:
            delta = (do * rounded(kept_p @ piece.v)).sum(3)
        if grad_lse is not None:
            delta = delta - grad_lse[..., piece.rows].to(working)
        ds = (dp - delta[..., None]) * rounded(piece.weights) * piece.slope
        by_heads(dq)[:, :, piece.rows] = ds @ piece.k * scale
        by_heads(dk)[:, :, piece.columns] += summed_over_groups(ds.mT @ piece.q * scale)
        by_heads(dv)[:, :, piece.columns] += summed_over_groups(kept_p.mT @ do)
        if sinks is not None:  # a sink is a key whose value is zero
            dsinks -= ((sinks.to(working)[:, None] - piece.lse).exp() * delta).sum((0, 2))
    gradients = dq.to(stored), dk.to(stored), dv.to(stored)
    return gradients if sinks is None else (*gradients, dsinks)

"""Attention within a band of keys, by PyTorch, on [batch, length, heads, head size] tensors.

SDPA computes what it can express, and the formula the rest. Both take the queries in chunks, each
with only the keys of its band, so that memory stays linear in the length.
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import dropout
from torch.utils.checkpoint import checkpoint

from cuda_cookbook.ops.attention.pytorch import fallback_for
from cuda_cookbook.ops.flash_attention.arguments import NO_LIMIT, Call
from cuda_cookbook.runtime.private import STAND_INS, always_equal, is_transformed
from cuda_cookbook.runtime.tensors import needs_gradient

Results = tuple[Tensor, Tensor]
Counts = tuple[Tensor, Tensor]  # of each padded sequence's queries and keys

_CHUNK_SCORES = 1 << 25  # 128 MiB in fp32
_FEWEST_ROWS = 128  # of a chunk: with fewer, the launches would take all the time


def is_traced(tensor: Tensor) -> bool:
    """Whether it has a shape and no values."""
    return type(tensor) in STAND_INS or tensor.is_meta


def attend_in_band(call: Call, counts: Counts | None = None) -> Results:
    q, k, v = (tensor.transpose(1, 2) for tensor in call[:3])
    (batch, heads, queries, _), keys = q.shape, k.size(2)
    no_lse = q.new_empty(0, dtype=torch.float32)
    if counts is None and _is_fused_as_a_whole(call):
        return _sdpa(call, q, k, v, None, causal=call.right == 0).transpose(1, 2), no_lse

    chunks = [(0, queries, 0, keys)]
    if all(isinstance(size, int) for size in (batch, heads, queries, keys)):
        rows = max(_FEWEST_ROWS, _CHUNK_SCORES // max(1, batch * heads * keys))
        ends = [(top, min(top + rows, queries)) for top in range(0, max(1, queries), rows)]
        chunks = [(*end, *((0, keys) if counts else _band(call, *end))) for end in ends]
    attend = partial(_chunk, call, counts)
    is_kept = needs_gradient(*call[:7]) and not (is_traced(q) or is_transformed())
    if len(chunks) > 1 and is_kept:  # the backward pass computes each chunk's scores again
        attend = partial(checkpoint, attend, use_reentrant=False)
    results = [
        attend(q[:, :, top:bottom], k[:, :, first:last], v[:, :, first:last], top, first)
        for top, bottom, first, last in chunks
    ]
    out = torch.cat([out.transpose(1, 2) for out, _ in results], 1)
    return out, torch.cat([lse for _, lse in results], 2) if call.return_lse else no_lse


def _suits_sdpa(call: Call) -> bool:
    # On a GPU, its fused backward passes add in any order.
    may_vary = call.deterministic and call.q.is_cuda and needs_gradient(*call[:3])
    has_extras = call.learnable_sink is not None or call.alibi_slopes is not None
    return not (has_extras or call.softcap or call.return_lse or may_vary)


def _is_fused_as_a_whole(call: Call) -> bool:
    """Whether SDPA needs no mask, and has a backend that stores no scores."""
    is_causal = call.right == 0 and always_equal(call.q.size(1), call.k.size(1))
    needs_mask = call.left != NO_LIMIT or not (call.right == NO_LIMIT or is_causal)
    if call.q.is_cuda:
        is_fused = call.q.dtype != torch.float64
    else:
        is_fused = not call.dropout_p and always_equal(call.q.size(3), call.v.size(3))
    return is_fused and not needs_mask and _suits_sdpa(call)


def _band(call: Call, top: int, bottom: int) -> tuple[int, int]:
    """The range of keys that these queries see."""
    keys = call.k.size(1)
    shift = keys - call.q.size(1)
    first = 0 if call.left == NO_LIMIT else max(0, top + shift - call.left)
    last = keys if call.right == NO_LIMIT else min(keys, bottom + shift + call.right)
    return first, max(first, last)


def _chunk(
    call: Call, counts: Counts | None, q: Tensor, k: Tensor, v: Tensor, top: int, first: int
) -> Results:
    queries, keys = (
        (count.view(-1, 1, 1, 1) for count in counts) if counts else (x.size(1) for x in call[:2])
    )
    rows = top + torch.arange(q.size(2), device=q.device)[:, None]
    columns = first + torch.arange(k.size(2), device=q.device)
    diagonal = rows + (keys - queries)
    visible = (columns < keys) & (rows < queries)
    if call.left != NO_LIMIT:
        visible = visible & (columns >= diagonal - call.left)
    if call.right != NO_LIMIT:
        visible = visible & (columns <= diagonal + call.right)
    if _suits_sdpa(call):
        return _sdpa(call, q, k, v, visible), q.new_empty(0)

    k, v = _for_each_head(k, q), _for_each_head(v, q)
    wide = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(wide) @ k.to(wide).mT * call.scale
    if call.softcap:
        scores = (scores / call.softcap).tanh() * call.softcap
    if call.alibi_slopes is not None:
        scores = scores - call.alibi_slopes.to(wide)[..., None, None] * (columns - diagonal).abs()
    weights, lse = _softmax(scores.masked_fill(~visible, -math.inf), call.learnable_sink)
    return (dropout(weights, call.dropout_p) @ v.to(wide)).to(q.dtype), lse


def _softmax(scores: Tensor, sinks: Tensor | None) -> Results:
    """With the log-sum-exp. A row with nothing in it gives zeros and -inf, and no NaN."""
    sinks = scores.new_full((1,), -math.inf) if sinks is None else sinks.to(scores.dtype)
    logits = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], 3)
    is_empty = logits.detach().amax(3, keepdim=True).isneginf()
    logits = logits.masked_fill(is_empty, 0)
    lse = logits.logsumexp(3, keepdim=True).masked_fill(is_empty, -math.inf)
    return logits.softmax(3)[..., :-1].masked_fill(is_empty, 0), lse.squeeze(3)


def _sdpa(
    call: Call, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool = False
) -> Tensor:
    # On a GPU, the backend that takes masks and fp32 does not group heads.
    if q.is_cuda and (mask is not None or q.itemsize > 2):
        k, v = _for_each_head(k, q), _for_each_head(v, q)
    is_grouped = not always_equal(q.size(1), k.size(1))
    given = (q, k, v, mask, call.dropout_p, causal, call.softmax_scale, is_grouped)
    return fallback_for("", *given)(*given)


def _for_each_head(grouped: Tensor, q: Tensor) -> Tensor:
    group = q.size(1) // grouped.size(1)
    return grouped.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2)

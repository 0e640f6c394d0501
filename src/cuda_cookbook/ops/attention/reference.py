"""The attention formula, a chunk of the scores at a time."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.ops.attention.call import Call, on_four_axes

Chunk = tuple[slice, slice, slice]

_CHUNK_SCORES = 1 << 25  # 256 MiB in float64


def reference(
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
    """In float64 throughout. A `.cu` candidate receives its arguments in this order."""
    call = Call(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    return _formula(call, torch.float64, torch.float64)


def yardstick(*args: Any, **kwargs: Any) -> Tensor:
    """Scores and softmax in fp32; only the probabilities and the result are rounded."""
    call = Call(*args, **kwargs)
    return _formula(call, torch.float32, call.query.dtype)


def _formula(call: Call, working: torch.dtype, rounded: torch.dtype) -> Tensor:
    query, _, value, _ = on_four_axes(call)
    out = query.new_empty((*query.shape[:3], value.size(3)), dtype=rounded)
    values = _for_each_head(value, query.size(1), working)
    for chunk, weights in probabilities(call, working):
        out[chunk] = weights.to(rounded).to(working) @ values[chunk[0]]
    return out.view(*call.leading_shape(), *out.shape[2:])


def probabilities(call: Call, working: torch.dtype) -> Iterator[tuple[Chunk, Tensor]]:
    """The softmax of the scores in pieces, each with its place among [batch, heads, queries]."""
    query, key, _, mask = on_four_axes(call)
    batch, heads, queries, _ = query.shape
    keys = key.size(2)
    rows = max(1, min(queries, _CHUNK_SCORES // (heads * keys)))
    sequences = max(1, _CHUNK_SCORES // (heads * keys * rows))
    positions = torch.arange(max(queries, keys), device=query.device)

    for first in range(0, batch, sequences):
        part = slice(first, first + sequences)
        k = _for_each_head(key[part], heads, working)
        for top in range(0, queries, rows):
            chunk = (part, slice(None), slice(top, min(top + rows, queries)))
            scores = query[chunk].to(working) @ k.mT * call.softmax_scale
            if mask is not None and mask.dtype == torch.bool:
                scores = scores.masked_fill(~mask[chunk], -math.inf)
            elif mask is not None:
                scores = scores + mask[chunk].to(working)
            if call.is_causal:
                scores = scores.masked_fill(positions[:keys] > positions[chunk[2], None], -math.inf)
            yield chunk, scores.softmax(-1) if mask is None else _softmax_or_zeros(scores)


def _for_each_head(grouped: Tensor, heads: int, dtype: torch.dtype) -> Tensor:
    group = heads // grouped.size(1)
    return (grouped if group == 1 else grouped.repeat_interleave(group, 1)).to(dtype)


def _softmax_or_zeros(scores: Tensor) -> Tensor:
    """A row with nothing to attend to gives zeros, and gets zero gradients."""
    empty = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)

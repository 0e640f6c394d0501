"""The attention formula for few queries, whose scores all fit in memory at once.

The inputs are drawn as for the `attention` recipe.
"""

import math
from typing import Any

import torch
from torch import Tensor


def reference(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Takes [batch, heads, rows, columns] tensors, and works in float64 throughout."""
    wide = torch.float64
    return _formula(wide, wide, query, key, value, attn_mask, is_causal, scale)


def yardstick(query: Tensor, *args: Any, enable_gqa: bool = False, **kwargs: Any) -> Tensor:
    """Scores and softmax in fp32; only the probabilities and the result are rounded."""
    return _formula(torch.float32, query.dtype, query, *args, **kwargs)


def _formula(
    working: torch.dtype,
    rounded: torch.dtype,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    groups = (key.size(1), -1)
    scores = torch.einsum(
        "bhgqd,bhkd->bhgqk", query.to(working).unflatten(1, groups), key.to(working)
    )
    scores = scores.flatten(1, 2) * (query.size(3) ** -0.5 if scale is None else scale)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.where(attn_mask, -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask.to(working)
    if is_causal:
        scores = scores.where(scores.new_ones(scores.shape[2:], dtype=torch.bool).tril(), -math.inf)
    weights = scores.softmax(-1)
    if attn_mask is not None:  # a row with nothing to attend to gives zeros
        weights = weights.masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
    weights = weights.to(rounded).to(working).unflatten(1, groups)
    return torch.einsum("bhgqk,bhkd->bhgqd", weights, value.to(working)).flatten(1, 2).to(rounded)

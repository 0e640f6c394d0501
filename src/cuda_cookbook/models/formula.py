"""Attention with every score written out, for what neither SDPA nor a kernel computes."""

import torch
from torch import Tensor

from cuda_cookbook.models import masks


def repeated(tensor: Tensor, heads: int) -> Tensor:
    return tensor[:, :, None].expand(-1, -1, heads // tensor.size(1), -1, -1).flatten(1, 2)


def formula(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    cap: float | None,
) -> tuple[Tensor, Tensor]:
    """The result and the weights, with every score written out."""
    key, value = repeated(key, query.size(1)), repeated(value, query.size(1))
    scores = (query * (query.size(3) ** -0.5 if scale is None else scale)) @ key.mT
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if cap:
        scores = cap * torch.tanh(scores / cap)
    if is_causal:
        scores = masks.with_bias(scores.new_ones(scores.shape[2:], dtype=torch.bool).tril(), scores)
    weights = masks.with_bias(mask, scores).softmax(-1).to(value.dtype)
    weights = torch.nn.functional.dropout(weights, dropout)
    out = weights @ value
    if mask is not None and mask.dtype == torch.bool:
        out = out * mask.any(-1, keepdim=True)  # a row that sees nothing is 0, as in SDPA
    return out, weights

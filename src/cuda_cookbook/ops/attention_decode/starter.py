"""A candidate for decoding. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


# A case is also skipped if it passes a keyword of SDPA that is missing here, such as attn_mask.
def run(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    batch, kv_heads, _, dim = key.shape
    rows = query.float().reshape(batch, kv_heads, -1, dim)  # the queries of a key head's group
    scores = rows @ key.float().mT * (dim**-0.5 if scale is None else scale)
    return (scores.softmax(-1) @ value.float()).view(query.shape).to(query.dtype)

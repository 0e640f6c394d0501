"""A candidate for attention. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


# A case is also skipped if it passes a keyword of SDPA that is missing here, such as attn_mask.
def run(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None = None
) -> torch.Tensor:
    scale = query.size(-1) ** -0.5 if scale is None else scale
    keys, values = key.float().mT, value.float()
    chunks = query.float().split(256, dim=-2)  # all the scores at once might not fit
    return torch.cat([(q @ keys * scale).softmax(-1) @ values for q in chunks], -2).to(query.dtype)

"""A candidate for RMSNorm. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


# A case is also skipped if it passes a keyword that is missing here, such as residual or upstream.
def run(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)

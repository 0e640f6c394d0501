"""A candidate for rope(q, k, cos, sin). Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


def run(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    def rotated(x: torch.Tensor) -> torch.Tensor:
        low, high = x.float().chunk(2, -1)
        wide = x.float() * cos[:, None] + torch.cat((-high, low), -1) * sin[:, None]
        return wide.to(x.dtype)

    return rotated(q), rotated(k)

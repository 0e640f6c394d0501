"""A candidate for relu(x). Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


def run(x: torch.Tensor) -> torch.Tensor:
    return torch.where(x <= 0, 0, x)

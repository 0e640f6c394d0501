"""A candidate for x.T.contiguous(). Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


def run(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.T.shape).copy_(x.T)

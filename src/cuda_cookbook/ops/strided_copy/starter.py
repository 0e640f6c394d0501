"""A candidate for x[::stride].contiguous(). Triton, `load_inline` and PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


def run(x: torch.Tensor, stride: int) -> torch.Tensor:
    return x[::stride].clone(memory_format=torch.contiguous_format)

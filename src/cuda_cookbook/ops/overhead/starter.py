"""A candidate for adding 1 again and again. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


def run(x: torch.Tensor, steps: int) -> torch.Tensor:
    return x + steps

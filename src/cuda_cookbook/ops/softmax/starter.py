"""A candidate for softmax along the rows of x. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


def run(x: torch.Tensor, upstream: torch.Tensor | None = None) -> torch.Tensor:
    if upstream is not None:
        raise NotImplementedError("it has no backward pass")
    powers = (x.float() - x.amax(-1, keepdim=True)).exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)

"""A candidate for silu(gate) * up. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


def run(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    wide = gate.float()
    return (wide * wide.sigmoid() * up.float()).to(gate.dtype)

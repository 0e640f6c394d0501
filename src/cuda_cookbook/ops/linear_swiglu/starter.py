"""A candidate for silu(x @ gate_weight.T) * (x @ up_weight.T). Triton, `load_inline` and plain
PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


def run(x: torch.Tensor, gate_weight: torch.Tensor, up_weight: torch.Tensor) -> torch.Tensor:
    gate, up = x.float() @ gate_weight.float().T, x.float() @ up_weight.float().T
    return (gate * gate.sigmoid() * up).to(x.dtype)

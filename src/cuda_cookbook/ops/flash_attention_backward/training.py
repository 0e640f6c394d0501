"""Both passes of any forward function, through autograd."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Implementation


def both_passes(
    forward: Implementation, *tensors: Tensor, grad_lse: Tensor | None = None, **options: Any
) -> tuple[Tensor, ...]:
    """(q, k, v, grad_out) gives (dq, dk, dv), and the gradient of any sink."""
    q, k, v = leaves = [tensor.detach().requires_grad_() for tensor in tensors[:3]]
    if "learnable_sink" in options:
        options["learnable_sink"] = options["learnable_sink"].detach().requires_grad_()
        leaves.append(options["learnable_sink"])
    with torch.enable_grad():
        if grad_lse is None:
            return torch.autograd.grad(forward(q, k, v, **options), leaves, tensors[3])
        results = forward(q, k, v, return_lse=True, **options)
    return torch.autograd.grad(results, leaves, (tensors[3], grad_lse))

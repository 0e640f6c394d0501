"""A variant as the harness calls it: like SDPA, but a case with dropout also gives a seed."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Implementation
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention import op


def seeded(implementation: Implementation) -> Implementation:
    """`seed` goes into PyTorch's generator, from which the reference can tell the draws."""

    def call(*tensors: Tensor, seed: int | None = None, **options: Any) -> Any:
        if seed is None:
            return implementation(*tensors, **options)
        device = tensors[0].device
        with torch.cuda.device(device), torch.random.fork_rng([device]):
            torch.cuda.manual_seed(seed)
            return implementation(*tensors, **options)

    return call


def bind(variant: Variant) -> Implementation:
    return seeded(op.bind(variant))

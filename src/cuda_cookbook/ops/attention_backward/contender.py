"""A variant as the harness calls it, with what a case may add: a seed, or the mask's gradient."""

from typing import Any

from torch import Tensor

from cuda_cookbook.core.recipe import Implementation
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.contender import seeded
from cuda_cookbook.ops.attention_backward import op


def bind(variant: Variant) -> Implementation:
    both_passes = seeded(op.bind(variant))

    def call(*tensors: Tensor, mask_gradient: bool = False, **options: Any) -> Any:
        if mask_gradient:  # the mask is SDPA's fourth argument
            tensors = (*tensors[:3], options.pop("attn_mask"), tensors[3])
        return both_passes(*tensors, **options)

    return call

"""The shipped kernels as the harness calls them: both passes, and never PyTorch's."""

from typing import Any

from torch import Tensor

from cuda_cookbook.core.recipe import Implementation
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention_backward.op import kernels_like
from cuda_cookbook.ops.flash_attention.contender import with_keywords
from cuda_cookbook.ops.flash_attention.op import FLASH
from cuda_cookbook.ops.flash_attention_backward.training import both_passes
from cuda_cookbook.runtime.fallback import strict


def bind(variant: Variant) -> Implementation:
    forward = with_keywords(FLASH.run)

    def train(*tensors: Tensor, **options: Any) -> tuple[Tensor, ...]:
        with strict(), kernels_like(variant):
            return both_passes(forward, *tensors, **options)

    return train

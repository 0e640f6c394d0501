"""Runs a variant of `strided-copy`."""

from collections.abc import Callable

from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.runtime.launching import kernel_for


def bind(variant: Variant) -> Callable[[Tensor, int], Tensor]:
    def run(x: Tensor, stride: int) -> Tensor:
        wanted = x[::stride]
        out = x.new_empty(wanted.shape)
        kernel_for(variant, x.device)([wanted], [out])
        return out

    return run

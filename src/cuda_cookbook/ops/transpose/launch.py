"""Runs a variant of `transpose`."""

from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.runtime.launching import ELEMENTS, kernel_for


def allocate(x: Tensor) -> Tensor:
    rows, columns = x.shape
    return x.new_empty((columns, rows))


def launch(variant: Variant, x: Tensor) -> Tensor:
    out = allocate(x)
    kernel_for(variant, x.device, element=ELEMENTS[x.dtype])([x], [out])
    return out

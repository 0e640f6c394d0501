"""What the kernels of both losses ask of a call. PyTorch computes any other, or rejects it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.runtime.tensors import same_shape

REDUCTIONS = ("none", "mean", "sum")  # in the order of the kernels' enum
_LARGEST_SCALAR = 2**53  # a kernel gets its scalars as doubles


def require_options(ignore_index: int, reduction: str, label_smoothing: float) -> None:
    if type(ignore_index) is not int or abs(ignore_index) > _LARGEST_SCALAR:
        raise UnsupportedError("ignore_index is not an integer of up to 53 bits")
    if reduction not in REDUCTIONS:
        raise UnsupportedError("reduction is not 'none', 'mean' or 'sum'")
    if not (isinstance(label_smoothing, int | float) and 0 <= label_smoothing <= 1):
        raise UnsupportedError("label_smoothing is not a number from 0 to 1")


def require_classes(target: Tensor, shape: Sequence[int]) -> None:
    """One for each row of a tensor of this shape."""
    if target.dtype != torch.int64:
        raise UnsupportedError("the targets are not int64 classes")
    if not shape or not same_shape(target.shape, shape[:-1]):
        raise UnsupportedError("there is not one target for each row")

"""What the norms ask of a call's arguments, and how those become rows and a vector of weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.ops.rms_norm.variants import Problem
from cuda_cookbook.ops.rows import count_and_width
from cuda_cookbook.runtime.tensors import common_element, same_shape


def hashable(normalized_shape: Any) -> Any:
    """A list would find no plan."""
    return tuple(normalized_shape) if isinstance(normalized_shape, list) else normalized_shape


def check_shapes(name: str, shape: Sequence[int], normalized_shape: Any, **parameters: Any) -> None:
    is_sequence = isinstance(normalized_shape, tuple | list)
    if not (is_sequence and normalized_shape):
        raise CookbookError(
            f"cc.{name}: normalized_shape must be a sequence of at least one size,"
            f" not {normalized_shape!r}"
        )
    due = list(normalized_shape)
    if not same_shape(list(shape[-len(due) :]), due):
        raise CookbookError(
            f"cc.{name}: the input's shape {list(shape)} does not end in normalized_shape, {due}"
        )
    for role, tensor in parameters.items():
        if isinstance(tensor, Tensor) and not same_shape(list(tensor.shape), due):
            raise CookbookError(
                f"cc.{name}: the {role}'s shape must be {due}, not {list(tensor.shape)}"
            )


def check_numbers(name: str, **numbers: Any) -> None:
    for role, number in numbers.items():
        if not hasattr(number, "__float__"):
            raise CookbookError(f"cc.{name}: {role} must be a number, not {number!r}")


def is_autocast(x: Any) -> bool:
    """Whether autocast would give this tensor to one of its fp32 ops as a wider copy."""
    return (
        torch.is_autocast_enabled("cuda")
        and isinstance(x, Tensor)
        and x.is_cuda
        and x.dtype in (torch.float16, torch.bfloat16)
    )


def on_one_axis(normalized_shape: Sequence[int], *tensors: Tensor | None) -> list[Tensor | None]:
    axes = len(normalized_shape)
    return [x if x is None or axes == 1 else x.flatten(-axes) for x in tensors]


def on_all_axes(result: Tensor, normalized_shape: Sequence[int]) -> Tensor:
    return result if len(normalized_shape) == 1 else result.unflatten(-1, normalized_shape)


def problem_of(
    x: Tensor, *parameters: Tensor | None, like: Sequence[Tensor | None] = ()
) -> Problem:
    """`like` must share the dtype of `x`. A weight and a bias of two types are read as fp32."""
    count_and_width(x)  # refuses too many
    element = common_element(x, *(tensor for tensor in like if tensor is not None))
    types = {common_element(tensor) for tensor in parameters if tensor is not None} or {element}
    return Problem(element, types.pop() if len(types) == 1 else "fp32")

"""Finds and replaces the tensors among a call's arguments and results."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Arguments

Tensors = tuple[Tensor, ...]

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def is_fp8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def as_arguments(drawn: Any) -> Arguments:
    return drawn if isinstance(drawn, Arguments) else Arguments(as_tuple(drawn))


def as_tuple(output: Any) -> tuple[Any, ...]:
    """None is no output. A subclass's own `__iter__` is not called: it could do the work late."""
    if issubclass(type(output), tuple):
        return tuple(tuple.__iter__(output))
    if issubclass(type(output), list):
        return tuple(list.__iter__(output))
    return () if output is None else (output,)


def tensors_in(value: Any) -> list[Tensor]:
    """Of arguments, or of any nest of tuples, lists and dicts."""
    found: list[Tensor] = []
    replace_tensors(value, found.append)
    return found


def replace_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Arguments):
        return Arguments(*replace_tensors((value.args, dict(value.kwargs)), change))
    if type(value) is dict:
        return {name: replace_tensors(item, change) for name, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)([replace_tensors(item, change) for item in value])
    return value


def map_tensors(arguments: Arguments, change: Callable[[Tensor], Tensor]) -> Arguments:
    """Each changed tensor is a new leaf, which needs a gradient if the old one did."""
    return replace_tensors(arguments, lambda t: change(t.detach()).requires_grad_(t.requires_grad))


def with_tensors(arguments: Arguments, tensors: Iterable[Tensor]) -> Arguments:
    """These tensors, in order, with those arguments' numbers."""
    remaining = iter(tensors)
    return replace_tensors(arguments, lambda _: next(remaining))


def layout_of(arguments: Arguments) -> list[object]:
    return [
        (t.dtype, t.shape, t.stride(), t.storage_offset(), t.untyped_storage().nbytes())
        for t in tensors_in(arguments)
    ]


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def have_same_bits(a: Tensor, b: Tensor) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    a, b = as_real(a.detach()), as_real(b.detach())
    return torch.equal(a.view(_INTEGERS[a.itemsize]), b.view(_INTEGERS[a.itemsize]))

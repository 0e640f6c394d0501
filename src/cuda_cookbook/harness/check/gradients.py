"""`backward=True`: a call returns the forward pass's outputs, then the inputs' gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Implementation
from cuda_cookbook.harness.check.tensors import (
    as_tuple,
    map_tensors,
    tensors_in,
)

UPSTREAM = "upstream_gradients"  # the keyword that carries one for each floating-point output


def differentiated(arguments: Arguments) -> list[Tensor]:
    return [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]


def with_backward(forward: Implementation) -> Implementation:
    def call(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        upstream: Sequence[Tensor] = kwargs.pop(UPSTREAM)
        leaves = map_tensors(Arguments(args, kwargs), lambda tensor: tensor)
        with torch.enable_grad():
            outputs = as_tuple(forward(*leaves.args, **leaves.kwargs))
        smooth = [out for out in outputs if isinstance(out, Tensor) and has_gradient(out.dtype)]
        if [out.shape for out in smooth] != [gradient.shape for gradient in upstream]:
            due = ", ".join(str(list(gradient.shape)) for gradient in upstream)
            raise CookbookError(f"must return floating-point outputs of shape {due}")
        pairs = [pair for pair in zip(smooth, upstream, strict=True) if pair[0].requires_grad]
        if not pairs:
            raise CookbookError("has no backward pass: give it one with torch.autograd.Function")
        roots, seeds = zip(*pairs, strict=True)
        gradients = torch.autograd.grad(
            roots, differentiated(leaves), seeds, materialize_grads=True
        )
        return (*outputs, *gradients)

    return call


def has_gradient(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize > 1

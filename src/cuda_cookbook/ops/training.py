"""For a recipe whose cases are a forward pass, or both passes where there is an `upstream`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def with_gradients(
    forward: Callable[..., Tensor],
    trained: Sequence[Tensor],
    upstream: Tensor | None,
    *rest: Any,
    **options: Any,
) -> Any:
    """`forward(*trained, *rest)`. Given the gradient of that, those of `trained` follow it."""
    if upstream is None:
        return forward(*trained, *rest, **options)
    leaves = [tensor.detach().requires_grad_() for tensor in trained]
    with torch.enable_grad():
        out = forward(*leaves, *rest, **options)
    return out.detach(), *torch.autograd.grad(out, leaves, upstream)

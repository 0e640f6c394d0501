"""Forward and backward in one call: (query, key, value, grad_out, ...) -> (dq, dk, dv)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention import launch
from cuda_cookbook.ops.attention.backward import attention_backward
from cuda_cookbook.ops.attention.call import Call, on_four_axes
from cuda_cookbook.ops.attention.choice import missing_feature
from cuda_cookbook.ops.attention.op import attention, checked
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL, refusal
from cuda_cookbook.ops.attention_backward.variants import SHIPPED
from cuda_cookbook.runtime.fallback import strict
from cuda_cookbook.runtime.kernel import capability_of

Gradients = tuple[Tensor, ...]


def through_autograd(
    forward: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad_out: Tensor,
    **options: Any,
) -> Gradients:
    leaves = [tensor.detach().requires_grad_() for tensor in (query, key, value)]
    with torch.enable_grad():
        out = forward(*leaves, **options)
    return torch.autograd.grad(out, leaves, grad_out)


def bind(variant: Variant) -> Callable[..., Gradients]:
    """The variant behind Hopper's forward kernel. It never falls back to PyTorch."""
    return _public if variant == SHIPPED else partial(_directly, variant)


def _public(*tensors: Tensor, **options: Any) -> Gradients:
    with strict():
        return through_autograd(attention, *tensors, **options)


def _directly(
    variant: Variant, query: Tensor, key: Tensor, value: Tensor, grad_out: Tensor, **options: Any
) -> Gradients:
    call = checked(Call(query, key, value, **options))
    if reason := missing_feature(call):
        raise UnsupportedError(f"{variant.name}: {reason}")
    if not variant.runs_on(capability_of(query.device)):
        raise UnsupportedError(f"{variant.name} does not run on this GPU")
    *tensors, mask = on_four_axes(call)
    query, key, value = map(launch.readable, tensors)
    if reason := refusal(HOPPER_KERNEL, launch.problem_of(query, key, mask, call.is_causal)):
        raise UnsupportedError(f"{variant.name}: {reason}")
    settings = (mask, call.softmax_scale, call.is_causal)
    stats = launch.empty_stats(query)
    out = launch.forward(HOPPER_KERNEL, query, key, value, *settings, stats)
    return attention_backward(grad_out, query, key, value, out, stats, *settings, variant)

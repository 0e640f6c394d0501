"""The lean eager path: a call like an earlier one skips the checks and the choice of kernel."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.call import Call, on_four_axes
from cuda_cookbook.ops.attention.choice import is_transformed
from cuda_cookbook.ops.attention.launch import (
    ALIGNMENT_BYTES,
    empty_stats,
    kernel_for,
    problem_of,
    strides_fit,
)
from cuda_cookbook.ops.attention.library import gradients, save_for_gradients
from cuda_cookbook.ops.attention.pytorch import pytorch_attention
from cuda_cookbook.runtime.fallback import is_strict
from cuda_cookbook.runtime.kernel import portable_forced

# Takes query, key, value and mask.
Plan = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]
Plans = dict[Hashable, Plan]

PLANS: Plans = {}
# Decoding meets a new key length at every step, so the table must not grow for ever.
_MOST_PLANS = 4096


def signature_of(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: tuple[object, ...]
) -> Hashable | None:
    """All that decides how a call runs; None where something else must see the call."""
    if not (type(q) is type(k) is type(v) is Tensor and q.is_cuda) or _is_observed():
        return None
    if mask is not None and (type(mask) is not Tensor or mask.requires_grad):
        return None
    try:
        if (q.data_ptr() | k.data_ptr() | v.data_ptr()) % ALIGNMENT_BYTES:
            return None
        return (
            (q.shape, q.stride(), q.dtype, q.get_device()),
            (k.shape, k.stride(), k.dtype, k.get_device()),
            (v.shape, v.stride(), v.dtype, v.get_device()),
            None if mask is None else (mask.shape, mask.stride(), mask.dtype, mask.get_device()),
            options,
            (q.requires_grad or k.requires_grad or v.requires_grad) and torch.is_grad_enabled(),
            torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda"),
            portable_forced(),
            is_strict(),
        )
    except RuntimeError:  # nested and sparse tensors have no strides
        return None


def _is_observed() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing() or is_transformed()


def remember(
    plans: Plans, signature: Hashable, call: Call, out: Tensor, variant: Variant | None
) -> None:
    """Keeps a plan for a call that has just given `out`. With no variant, PyTorch gave it."""
    # A tensor hashes by identity, so a plan would miss a change to its value.
    if isinstance(call.scale, Tensor) or isinstance(call.dropout_p, Tensor):
        return
    if plan := _kernel_plan(variant, call, out) if variant else _pytorch_plan(call):
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        plans[signature] = plan


def _pytorch_plan(call: Call) -> Plan:
    options = (call.dropout_p, call.is_causal, call.scale, call.enable_gqa)
    return lambda q, k, v, mask: pytorch_attention(Call(q, k, v, mask, *options))


def _kernel_plan(variant: Variant, call: Call, first_out: Tensor) -> Plan | None:
    """None for a call that needs a copy or a reshape. A plan must keep no tensor alive."""
    query, key, value, full_mask = on_four_axes(call)
    pairs = ((query, call.query), (key, call.key), (value, call.value))
    if not all(x is given and x.numel() and strides_fit(x) for x, given in pairs):
        return None
    scalars = (call.softmax_scale, call.is_causal)
    kernel = kernel_for(variant, problem_of(query, key, full_mask, call.is_causal), query.device)
    stats = empty_stats(query) if call.needs_gradient else None
    launch = kernel.prepare((query, key, value, full_mask), (first_out, stats), scalars)
    scores = (*query.shape[:3], key.size(2))

    def infer(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        out = torch.empty_like(q)
        if mask is None:
            launch(q.data_ptr(), k.data_ptr(), v.data_ptr(), out.data_ptr())
        else:
            launch(q.data_ptr(), k.data_ptr(), v.data_ptr(), mask.data_ptr(), out.data_ptr())
        return out

    def train(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        mask = None if mask is None else mask.expand(scores)
        return _PlannedAttention.apply(q, k, v, mask, *scalars, launch)[0]

    return train if call.needs_gradient else infer


class _PlannedAttention(torch.autograd.Function):
    """The registered op and its gradients, without the trips through the dispatcher."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        *inputs, launch = arguments
        outputs = torch.empty_like(inputs[0]), empty_stats(inputs[0])
        launch(*[t.data_ptr() for t in (*inputs[:4], *outputs) if t is not None])
        save_for_gradients(ctx, (*inputs, True), outputs)
        return outputs

    backward = staticmethod(gradients)  # type: ignore[assignment]

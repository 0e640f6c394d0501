"""`cc.attention` and `cc.explain_attention`."""

from collections.abc import Hashable
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn.functional import scaled_dot_product_attention

from cuda_cookbook.ops.attention.call import (
    Call,
    autocast,
    check_tensors,
    check_types,
    on_four_axes,
)
from cuda_cookbook.ops.attention.choice import (
    SPECIAL_TENSOR,
    TORCH,
    Explanation,
    choose,
    is_special,
    variant_on,
)
from cuda_cookbook.ops.attention.library import forward_op
from cuda_cookbook.ops.attention.plans import PLANS, remember, signature_of
from cuda_cookbook.ops.attention.pytorch import pytorch_attention
from cuda_cookbook.runtime.fallback import before_fallback, is_strict, strictness


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A drop-in for `torch.nn.functional.scaled_dot_product_attention`, gradients included.

    Where no kernel of ours applies it calls PyTorch; `explain_attention` says which runs and why.
    """
    options = (dropout_p, is_causal, scale, enable_gqa)
    signature = None
    tracing = is_dynamo_compiling()
    if not tracing:
        signature = signature_of(query, key, value, attn_mask, options)
        try:
            plan = PLANS.get(signature)
        except TypeError:  # an unhashable option, which the checks below will name
            plan = None
        if plan is not None:
            return plan(query, key, value, attn_mask)

    tensors = (query, key, value, attn_mask)
    if any(is_special(tensor) for tensor in tensors):
        before_fallback("attention", SPECIAL_TENSOR.reason, on_gpu=query.is_cuda)
        return scaled_dot_product_attention(
            *tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if tracing:
        return torch.ops.cuda_cookbook.attention(*tensors, *options, is_strict())
    return _route(Call(*tensors, *options), signature)


def explain_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Explanation:
    """What `attention` would run on these arguments: `.kernel` (or "torch"), and `.reason`."""
    tensors = (query, key, value, attn_mask)
    if any(is_special(tensor) for tensor in tensors):
        return SPECIAL_TENSOR
    return choose(checked(Call(*tensors, dropout_p, is_causal, scale, enable_gqa)))


def checked(call: Call) -> Call:
    check_types(call)
    call = autocast(call)
    check_tensors(call)
    return call


def _route(given: Call, signature: Hashable | None) -> Tensor:
    check_types(given)
    call = autocast(given)
    if not all(map(is_, call.tensors.values(), given.tensors.values())):
        # Once cast, the arguments may have a plan.
        positional = (
            call.query,
            call.key,
            call.value,
            call.attn_mask,
            call.dropout_p,
            call.is_causal,
        )
        return attention(*positional, scale=call.scale, enable_gqa=call.enable_gqa)
    check_tensors(call)
    choice = choose(call)
    if choice.kernel == TORCH:
        before_fallback("attention", choice.reason, on_gpu=call.query.is_cuda)
        out = pytorch_attention(call)
    else:
        out = _on_our_kernel(call)
    if signature is not None:
        variant = None if choice.kernel == TORCH else variant_on(call.query.device)
        remember(PLANS, signature, call, out, variant)
    return out


def _on_our_kernel(call: Call) -> Tensor:
    tensors = on_four_axes(call)
    out, _ = forward_op(*tensors, call.softmax_scale, call.is_causal, call.needs_gradient)
    leading = call.leading_shape()
    return out if len(leading) == 2 else out.view(*leading, *out.shape[2:])


def _route_traced(*arguments: Any) -> Tensor:
    *call, strict = arguments
    with strictness(strict):
        return _route(Call(*call), None)


# torch.compile records this op whole, then expands it on fake tensors. So routing stays ordinary
# Python, free to build kernels and to warn, and the graph holds only the op that it chose.
torch.library.define(
    "cuda_cookbook::attention",
    "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, bool is_causal,"
    " float? scale, bool enable_gqa, bool strict) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
torch.library.impl("cuda_cookbook::attention", "CompositeImplicitAutograd", _route_traced)

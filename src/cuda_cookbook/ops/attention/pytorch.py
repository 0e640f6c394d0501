"""Attention through PyTorch, steered round the inputs that its fused backends get wrong."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.backends.cuda import flash_sdp_enabled, mem_efficient_sdp_enabled
from torch.nn import functional
from torch.overrides import handle_torch_function

from cuda_cookbook.ops.attention.routing import FEW_ROWS, TINY_SEQUENCES
from cuda_cookbook.runtime.private import (
    always_equal,
    efficient_sdpa,
    flash_sdpa,
    is_causal_bias,
    unpatched_sdpa,
)
from cuda_cookbook.runtime.tensors import ALIGNMENT_BYTES, needs_gradient, starts_aligned

# Fused kernels multiply by log2(e), which takes finfo.min to -inf. With a power of two the product
# is exact and finite, and the bias still swallows any score.
_LOWEST_BIAS = -(2.0**100)


def sdpa(query: Tensor, key: Tensor, value: Tensor, mask: Any, *options: Any) -> Tensor:
    """SDPA itself, except that a mask and causality go together on every backend."""
    dropout_p, causal, scale, grouped = options
    keywords = {"scale": scale, "enable_gqa": grouped}
    if is_causal_bias(mask):
        # It answers only to whatever bears SDPA's name now, which may be `cc.attention`.
        named = functional.scaled_dot_product_attention
        return handle_torch_function(
            named, (mask,), query, key, value, mask, dropout_p, causal, **keywords
        )
    if causal and mask is not None:
        mask, causal = _with_causal(mask, query.size(-2), key.size(-2)), False
    return unpatched_sdpa(query, key, value, mask, dropout_p, causal, **keywords)


def fallback_for(
    reason: str, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *options: Any
) -> Callable[..., Tensor]:
    """`sdpa` inside only those repairs that a call of this kind needs. Most need none."""
    if key.size(-2) == 0 or query.numel() == 0:
        return _without_scores
    repairs: list[Callable[..., Tensor]] = []
    if mask is not None and query.is_cuda:
        if not starts_aligned(mask):
            repairs.append(_with_aligned_mask)
        if needs_gradient(mask) and not needs_gradient(query, key, value):
            repairs.append(_saving_sums)
        if mask.dtype == torch.bool:
            repairs.append(_with_infinities)
        elif not needs_gradient(mask):  # a pass over a learned bias would cost a tenth of a step
            repairs.append(_with_finite_products)
    if mask is not None and mask.dim() < 2:
        repairs.append(_with_two_axes)
    if query.is_cuda and not all(map(_is_aligned, (query, key, value))):
        repairs.append(_on_aligned_copies)
    if (scale := options[2]) is not None and scale <= 0:
        repairs.append(_with_positive_scale)
    if mask is not None and _is_misread(mask, query):
        repairs.append(_in_one_dtype)
    attend = _backend_for(reason, query, key, value, causal=options[1])
    for repair in repairs:
        attend = partial(repair, attend)
    return attend


def _backend_for(reason: str, *tensors: Tensor, causal: bool) -> Callable[..., Tensor]:
    """On Hopper SDPA prefers cuDNN, and `sdpa_kernel` would change that for every thread.

    In a traced graph the reason holds only for the example, so what a backend needs is asked here.
    """
    query, key, _ = tensors
    if reason not in (FEW_ROWS, TINY_SEQUENCES) or not all(
        x.ndim == 4 and x.size(0) == query.size(0) and x.stride(3) == 1 for x in tensors
    ):
        return sdpa
    if reason == TINY_SEQUENCES:  # it neither groups heads nor broadcasts them
        return _efficient if always_equal(query.size(1), key.size(1)) else sdpa
    if causal and not always_equal(query.size(2), key.size(2)):  # flash aligns bottom-right
        return sdpa
    return _flash if query.size(1) >= key.size(1) else sdpa


def _flash(query: Tensor, key: Tensor, value: Tensor, mask: None, *options: Any) -> Tensor:
    if not flash_sdp_enabled():  # asked at each call, since a plan outlives an `sdpa_kernel` block
        return sdpa(query, key, value, mask, *options)
    _, causal, scale, _ = options
    return flash_sdpa(query, key, value, 0.0, causal, scale=scale)[0]


def _efficient(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, *options: Any) -> Tensor:
    if not mem_efficient_sdp_enabled():
        return sdpa(query, key, value, bias, *options)
    _, causal, scale, _ = options
    keys = key.size(2)
    # Its rows must start on 16 bytes.
    bias = functional.pad(_unexpanded(bias.expand(*query.shape[:3], keys)), (0, -keys % 8))
    bias = bias.contiguous()[..., :keys].expand(*query.shape[:3], keys)
    training = needs_gradient(query, key, value)
    return efficient_sdpa(query, key, value, bias, training, 0.0, causal, scale=scale)[0]


def _without_scores(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Tensor:
    if rest[-1]:  # grouped
        key, value = key.sum(-3, keepdim=True), value.sum(-3, keepdim=True)
    return (query @ key.mT).softmax(-1) @ value


def _with_causal(mask: Tensor, queries: int, keys: int) -> Tensor:
    visible = torch.ones(queries, keys, dtype=torch.bool, device=mask.device).tril()
    return mask & visible if mask.dtype == torch.bool else torch.where(visible, mask, -math.inf)


def _saving_sums(attend: Any, query: Tensor, *rest: Any) -> Tensor:
    """Fused kernels save their softmax sums only for a gradient of query, key or value, and the
    mask's backward pass then fails. Adding an empty sum asks for one."""
    return attend(query + rest[2][..., :0].sum(), *rest)


def _with_infinities(attend: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, *rest: Any) -> Any:
    """For cuDNN, SDPA turns False into a finite number, so that an empty row sees every key."""
    return attend(q, k, v, torch.where(_unexpanded(mask), q.new_zeros(()), -math.inf), *rest)


def _with_finite_products(
    attend: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, *rest: Any
) -> Any:
    if torch.finfo(mask.dtype).min < _LOWEST_BIAS:
        mask = _unexpanded(mask)
        # The second term brings -inf back, and is too small to change any other value.
        mask = mask.clamp(min=_LOWEST_BIAS).add_(mask, alpha=2.0**-60)
    return attend(q, k, v, mask, *rest)


def _unexpanded(mask: Tensor) -> Tensor:
    """An expanded mask would otherwise be written out in full."""
    outer = mask.stride()[:-1]
    return mask[tuple(slice(None if stride else 1) for stride in outer)] if 0 in outer else mask


def _with_two_axes(attend: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, *rest: Any) -> Any:
    return attend(q, k, v, torch.atleast_2d(mask), *rest)


def _is_aligned(tensor: Tensor) -> bool:
    """cuDNN silently misreads a tensor that does not start on 16 bytes, and rows should too."""
    elements = ALIGNMENT_BYTES // tensor.element_size()
    has_rows = tensor.stride(-1) == 1 and tensor.size(-1) % elements == 0  # else no copy helps
    strides = tensor.stride()[:-1] if has_rows else ()
    return starts_aligned(tensor) and all(stride % elements == 0 for stride in strides)


def _on_aligned_copies(attend: Any, *given: Any) -> Tensor:
    return attend(*(x if _is_aligned(x) else x.clone() for x in given[:3]), *given[3:])


def _with_aligned_mask(
    attend: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, *rest: Any
) -> Any:
    return attend(q, k, v, mask if starts_aligned(mask) else _unexpanded(mask).clone(), *rest)


def _with_positive_scale(attend: Any, query: Tensor, *rest: Any) -> Tensor:
    """Fused kernels mask with -inf before they scale. Moving the sign to the query is exact."""
    *others, scale, grouped = rest
    query, scale = (-query, -scale) if scale < 0 else (query * 0, 1.0)
    return attend(query, *others, scale, grouped)


def _is_misread(mask: Tensor, query: Tensor) -> bool:
    """cuDNN takes a float32 mask to be of the query's dtype, as does the CPU's float64 kernel."""
    mixed = mask.dtype not in (torch.bool, query.dtype)
    return mixed and (query.is_cuda or query.dtype == torch.float64)


def _in_one_dtype(attend: Any, *given: Any) -> Tensor:
    wide = torch.promote_types(given[0].dtype, given[3].dtype)
    return attend(*(tensor.to(wide) for tensor in given[:4]), *given[4:]).to(given[0].dtype)

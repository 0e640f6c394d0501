"""Attention within a layout: windows, documents and caps, which SDPA's arguments cannot express.

Inputs are [batch, heads, length, head size], and results [batch, length, heads, head size].
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from cuda_cookbook.models import masks
from cuda_cookbook.models.formula import formula
from cuda_cookbook.models.layout import NO_LIMIT, Layout
from cuda_cookbook.ops.attention.arguments import check, on_four_axes
from cuda_cookbook.ops.attention.featured import draw_seed, featured_operator
from cuda_cookbook.ops.attention.features import FeatureTensors, Options
from cuda_cookbook.ops.attention_decode.kvcache import flash_attn_with_kvcache
from cuda_cookbook.ops.flash_attention.functions import flash_attn_func, flash_attn_varlen_func
from cuda_cookbook.runtime.kernel import card_of
from cuda_cookbook.runtime.tensors import needs_gradient

Documents = tuple[Tensor, Tensor]  # where those of the queries and of the keys start

_WIDEST_HEAD = 256


def are_taken(layout: Layout, documents: Documents | None, query: Tensor, value: Tensor) -> bool:
    """On a GPU without our kernel, SDPA is faster under one mask than in many pieces."""
    if documents and layout.keys is not None:
        return False
    if not query.is_cuda:
        return layout.keys is None and not is_compiling()
    is_half = query.dtype in (torch.float16, torch.bfloat16) or torch.is_autocast_enabled("cuda")
    fits = all(x.size(3) <= _WIDEST_HEAD and x.size(3) % 8 == 0 for x in (query, value))
    return is_half and fits and _has_kernel(query.device)


@torch.compiler.assume_constant_result
def _has_kernel(device: torch.device) -> bool:
    return "wgmma" in card_of(device).instructions


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    layout: Layout,
    documents: Documents | None,
    dropout: float,
    scale: float | None,
    cap: float,
) -> Any:
    if layout.keys is not None:
        return attend_masked(query, key, value, layout.keys, layout, dropout, scale, cap)
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    window = (layout.left, layout.right)
    options: Any = {"softmax_scale": scale, "window_size": window, "softcap": cap}
    if layout.offsets is None and not documents:
        if q.size(1) == 1 and not (dropout or needs_gradient(q, k, v)) and k.shape == v.shape:
            return flash_attn_with_kvcache(q, k, v, **options)
        return flash_attn_func(q, k, v, dropout, **options)

    offsets: Any = (layout.offsets, layout.offsets)
    if documents:
        offsets = [_cut_again(layout.offsets, starts, query) for starts in documents]
    rows = (q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1))
    longest = layout.longest or q.size(1)
    out = flash_attn_varlen_func(
        *rows, offsets[0], offsets[1], longest, longest, dropout, **options
    )
    return out.unflatten(0, q.shape[:2])


def _cut_again(offsets: Tensor | None, starts: Tensor, query: Tensor) -> Tensor:
    """Every token gets a document, and none crosses a border of either list."""
    length = query.size(2)
    if offsets is None:
        offsets = torch.arange(2, dtype=torch.int32, device=query.device) * length
    return torch.cat([offsets, starts.to(offsets).clamp(0, length)]).sort().values


def attend_masked(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    band: Layout,
    dropout: float,
    scale: float | None,
    cap: float,
) -> Tensor:
    """A mask together with a window or a cap, which neither public function takes."""
    seed = draw_seed(query.device) if dropout and query.is_cuda else None
    scale = 1 / math.sqrt(query.size(3)) if scale is None else scale
    options = (float(dropout), float(scale), band.left, band.right, float(cap))
    out: Tensor = _MASKED.run(query, key, value, mask, seed, *options)
    return out.transpose(1, 2).contiguous()


def _twin(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *rest: Any) -> Tensor:
    _, dropout, scale, left, right, cap = rest
    if left != NO_LIMIT or right != NO_LIMIT:
        shift = key.size(2) - query.size(2)
        band = query.new_ones((query.size(2), key.size(2)), dtype=torch.bool)
        band = band if left == NO_LIMIT else band.triu(shift - left)
        mask = masks.within(mask, band if right == NO_LIMIT else band.tril(shift + right))
    return formula(query, key, value, mask, dropout, False, scale, cap)[0]


def _normalise(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *rest: Any) -> Any:
    seed, dropout, scale, left, right, cap = rest
    return (
        *on_four_axes(query, key, value, mask, grouped=True),
        *FeatureTensors(seed=seed),
        *Options(scale, False, left, right, cap, dropout),
        False,  # no log-sum-exp
        needs_gradient(query, key, value, mask),
    )


_MASKED = featured_operator(
    "masked_band_attention_forward",
    name="attention",
    call_schema="masked_band_attention(Tensor query, Tensor key, Tensor value, Tensor? mask,"
    " Tensor? seed, float dropout_p, float scale, int left, int right, float cap) -> Tensor",
    twin=_twin,
    check=lambda *call: check(*call[:4], call[5], False, call[6], True),
    normalise=_normalise,
    restore=lambda results, *call: results[0],
)

"""What a user would call instead: FlashAttention-4, FlexAttention, or SDPA with a mask."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.attention import peers
from cuda_cookbook.ops.flash_attention.cases import NO_LIMIT
from cuda_cookbook.ops.flash_attention.reference import Options, by_heads


def _options(given: dict[str, Any], *refused: str) -> Options:
    if "seed" in given:
        raise UnsupportedError("its dropout draws in its own way, which cannot be checked")
    if found := given.keys() & {"return_lse", *refused}:
        raise UnsupportedError(f"this baseline takes no {min(found)}")
    return Options(**given)


def flash_attn_4(q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Tensor:
    peers.require_hopper_halves(q, v)
    package, options = peers.flash_attention_4(), _options(given)
    left, right = (None if reach == NO_LIMIT else reach for reach in (options.left, options.right))
    causal = left is None and right == 0
    keywords = {
        "softmax_scale": options.softmax_scale,
        "causal": causal,
        "window_size": (left, None if causal else right),
        "learnable_sink": options.learnable_sink,
        "softcap": options.softcap,
    }
    if options.cu_seqlens_q is None:
        return package.flash_attn_func(q, k, v, **keywords)[0]
    keywords |= {"cu_seqlens_q": options.cu_seqlens_q, "cu_seqlens_k": options.cu_seqlens_k}
    keywords |= dict.fromkeys(("max_seqlen_q", "max_seqlen_k"), options.max_seqlen)
    return package.flash_attn_varlen_func(q, k, v, **keywords)[0]


def flex(q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Tensor:
    options = _options(given, "learnable_sink")
    cap, band = options.softcap, _band_of(q, k, options)

    def score_mod(score: Tensor, batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return cap * torch.tanh(score / cap)

    tensors = by_heads(q), by_heads(k), by_heads(v)
    out = peers.flex(*tensors, band, options.softmax_scale, score_mod if cap else None)
    return _by_rows(out, q)


def sdpa(q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Tensor:
    """With a mask that has an element for every pair of rows."""
    options = _options(given, "learnable_sink", "softcap")
    tensors = by_heads(q), by_heads(k), by_heads(v)
    rows, columns = (torch.arange(x.size(2), device=q.device) for x in tensors[:2])
    mask = _band_of(q, k, options).formula(q.size(-3), q.device)(None, None, rows[:, None], columns)
    mask, scale = mask.expand(len(rows), -1), options.softmax_scale
    return _by_rows(scaled_dot_product_attention(*tensors, mask, scale=scale, enable_gqa=True), q)


def _band_of(q: Tensor, k: Tensor, options: Options) -> peers.Band:
    shift, offsets = k.size(-3) - q.size(-3), None
    if options.cu_seqlens_q is not None and options.cu_seqlens_k is not None:
        offsets, key_offsets = _read(options.cu_seqlens_q), _read(options.cu_seqlens_k)
        if shift or offsets != key_offsets or (offsets[0], offsets[-1]) != (0, len(q)):
            raise UnsupportedError("this baseline takes only offsets that cut all rows alike")
    lowest = None if options.left == NO_LIMIT else shift - options.left
    return peers.Band(lowest, None if options.right == NO_LIMIT else shift + options.right, offsets)


def _read(offsets: Tensor) -> tuple[int, ...]:
    return peers.read_once(offsets, lambda values: tuple(values.tolist()))


def _by_rows(out: Tensor, q: Tensor) -> Tensor:
    return out.transpose(1, 2) if q.ndim == 4 else out.squeeze(0).transpose(0, 1)

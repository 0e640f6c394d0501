"""The functions that `cuda_cookbook.flash` exports, with the signatures of `flash_attn` 2.8."""

from typing import Any

from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.attention.featured import draw_seed
from cuda_cookbook.ops.flash_attention.arguments import (
    flag,
    longest_of,
    number,
    offsets_beside,
    require_tensor,
    unstacked,
    window_of,
)
from cuda_cookbook.ops.flash_attention.op import FLASH
from cuda_cookbook.runtime.tensors import autocast

Window = tuple[int, int]
Length = int | Tensor

_BATCHED, _PACKED, _HEAD = ("batch", "length"), ("total",), ("heads", "head size")


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    learnable_sink: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Attention on [batch, length, heads, head size] tensors; `k` and `v` may have fewer heads.

    `causal` and `window_size=(left, right)` put the last query on the last key. Both ends of the
    window count, and -1 is no limit. A positive `softcap` makes a logit x `cap × tanh(x / cap)`.
    `learnable_sink`, of shape [heads], is one more logit in every row, with no value.
    With `return_lse` it returns `(out, lse)`: each row's log-sum-exp, as [batch, heads, length].
    """
    _require_heads(q, k, v, _BATCHED)
    tensors = (q, k, v, None, None, learnable_sink, alibi_slopes)
    window = window_of(window_size, causal)
    returns = (return_attn_probs, return_lse)
    return _attend(tensors, dropout_p, softmax_scale, window, softcap, 0, deterministic, *returns)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: Length,
    max_seqlen_k: Length,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    learnable_sink: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`flash_attn_func` on sequences that lie end to end in [total, heads, head size] tensors.

    Sequence i has the rows from `cu_seqlens[i]` up to `cu_seqlens[i + 1]`. A row of no sequence
    gives zeros. The log-sum-exp is [heads, total].
    """
    if block_table is not None:
        raise UnsupportedError("block_table is taken only by flash_attn_with_kvcache")
    _require_heads(q, k, v, _PACKED)
    query_offsets = offsets_beside(q, "cu_seqlens_q", cu_seqlens_q)
    is_shared = cu_seqlens_k is cu_seqlens_q and k.size(0) == q.size(0)
    key_offsets = query_offsets if is_shared else offsets_beside(k, "cu_seqlens_k", cu_seqlens_k)
    return _attend(
        (q, k, v, query_offsets, key_offsets, learnable_sink, alibi_slopes),
        dropout_p,
        softmax_scale,
        window_of(window_size, causal),
        softcap,
        longest_of(max_seqlen_q, max_seqlen_k),
        deterministic,
        return_attn_probs,
        return_lse,
    )


def _require_heads(q: Any, k: Any, v: Any, leading: tuple[str, ...]) -> None:
    axes = leading + _HEAD
    require_tensor("q", q, axes)
    require_tensor("k", k, axes)
    require_tensor("v", v, axes)


def _attend(
    tensors: tuple[Any, ...],
    dropout_p: float,
    softmax_scale: float | None,
    window: Window,
    softcap: float,
    longest: int,
    deterministic: bool,
    return_attn_probs: bool,
    return_lse: bool,
) -> Any:
    dropout_p = number("dropout_p", dropout_p)
    if return_attn_probs and dropout_p:
        raise UnsupportedError("return_attn_probs is not supported together with dropout")
    wants_lse = flag("return_attn_probs", return_attn_probs) | flag("return_lse", return_lse)
    out, lse = FLASH.run(
        *autocast(tensors, 3),
        draw_seed(tensors[0].device) if dropout_p and tensors[0].is_cuda else None,
        dropout_p,
        None if softmax_scale is None else number("softmax_scale", softmax_scale),
        *window,
        number("softcap", softcap),
        longest,
        flag("deterministic", deterministic),
        wants_lse,
    )
    if return_attn_probs:  # without dropout, `flash_attn` too leaves the probabilities empty
        return out, lse, out.new_empty(0)
    return (out, lse) if return_lse else out


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    learnable_sink: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`flash_attn_func` on one [batch, length, 3, heads, head size] tensor."""
    q, k, v = unstacked("qkv", qkv, _BATCHED)
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return flash_attn_func(
        q, k, v, *options, return_attn_probs, learnable_sink=learnable_sink, return_lse=return_lse
    )


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    learnable_sink: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`flash_attn_func` with keys and values in one [batch, length, 2, heads, head size] tensor."""
    k, v = unstacked("kv", kv, _BATCHED)
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return flash_attn_func(
        q, k, v, *options, return_attn_probs, learnable_sink=learnable_sink, return_lse=return_lse
    )


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: Length,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    learnable_sink: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`flash_attn_varlen_func` on one [total, 3, heads, head size] tensor."""
    q, k, v = unstacked("qkv", qkv, _PACKED)
    given = (q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return flash_attn_varlen_func(
        *given, *options, return_attn_probs, learnable_sink=learnable_sink, return_lse=return_lse
    )


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: Length,
    max_seqlen_k: Length,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    learnable_sink: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`flash_attn_varlen_func` with keys and values in one [total, 2, heads, head size] tensor."""
    k, v = unstacked("kv", kv, _PACKED)
    given = (q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return flash_attn_varlen_func(
        *given, *options, return_attn_probs, learnable_sink=learnable_sink, return_lse=return_lse
    )

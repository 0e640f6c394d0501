"""`flash_attn_with_kvcache` in PyTorch. The host reads no length, so a graph can capture it."""

import math
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.ops.attention_decode.cache_arguments import CacheCall, check_tensor


def with_cache(*arguments: Any, alibi_slopes: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The output and each row's log-sum-exp. Appends to the caches."""
    call = CacheCall(*arguments)
    with torch.autocast(call.q.device.type, enabled=False):
        return _with_cache(call, alibi_slopes)


def _with_cache(call: CacheCall, alibi_slopes: Tensor | None) -> tuple[Tensor, Tensor]:
    lengths = _lengths(call)
    positions = _count(call.capacity, lengths).expand(lengths.shape[0], -1)
    pages, rows, exists = _slots(call, positions)
    starts = 0 if call.cache_leftpad is None else call.cache_leftpad[:, None]
    is_key = positions < lengths
    is_read = (exists & is_key & (positions >= starts))[..., None, None]
    # Even a weight of 0 would not cancel a NaN in an unused slot.
    keys, values = (cache[pages, rows].where(is_read, 0) for cache in (call.k_cache, call.v_cache))
    if call.k is not None and call.v is not None:
        new = lengths + _count(call.new_keys, lengths)
        _append(call, new, call.k.detach(), call.v.detach())
        keys, values = torch.cat([keys, call.k], 1), torch.cat([values, call.v], 1)
        positions = torch.cat([positions, new], 1)
        is_key = torch.cat([is_key, torch.ones_like(new, dtype=torch.bool)], 1)

    queries = call.q.shape[1]
    query_positions = lengths + call.new_keys - queries + _count(queries, lengths)
    ahead = positions[:, None] - query_positions[..., None]  # [batch, queries, keys]
    is_seen = (is_key & (positions >= starts))[:, None].expand_as(ahead)
    if call.left >= 0:
        is_seen = is_seen & (-ahead <= call.left)
    if call.right >= 0:
        is_seen = is_seen & (ahead <= call.right)
    keys, values = (x.where(is_seen.any(1)[..., None, None], 0) for x in (keys, values))
    bias = None if alibi_slopes is None else -alibi_slopes[..., None, None] * ahead.abs()[:, None]
    return _attend(call, keys, values, is_seen[:, None], bias)


def _attend(
    call: CacheCall, keys: Tensor, values: Tensor, is_seen: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    wide, groups = torch.promote_types(call.q.dtype, torch.float32), (keys.shape[2], -1)
    query = call.q.to(wide).unflatten(2, groups)
    scores = torch.einsum("bqhgd,bkhd->bhgqk", query, keys.to(wide)).flatten(1, 2) * call.scale
    if call.softcap > 0:
        scores = call.softcap * (scores / call.softcap).tanh()
    if bias is not None:
        scores = scores + bias.to(wide)
    is_empty = ~is_seen.any(-1, keepdim=True)
    scores = scores.where(is_seen, -math.inf).masked_fill(is_empty, 0)
    weights = scores.softmax(-1).masked_fill(is_empty, 0).unflatten(1, groups)
    out = torch.einsum("bhgqk,bkhd->bqhgd", weights, values.to(wide)).flatten(2, 3)
    lse = scores.logsumexp(-1).masked_fill(is_empty[..., 0], math.inf)
    return out.to(call.q.dtype).contiguous(), lse


def _count(count: int, beside: Tensor) -> Tensor:
    return torch.arange(count, device=beside.device)


def _lengths(call: CacheCall) -> Tensor:
    """As a column."""
    if call.cache_seqlens is None:
        return call.q.new_full((call.q.shape[0], 1), call.common_length, dtype=torch.int64)
    return call.cache_seqlens.long().clamp(0, call.capacity)[:, None]


def _slots(call: CacheCall, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each position's two indices into the caches, and whether it exists. If not, they are 0."""
    page_count, page_keys = call.k_cache.shape[:2]
    fits = positions < call.capacity
    positions = positions.where(fits, 0)
    if call.block_table is not None:
        pages = call.block_table.gather(1, positions // page_keys)
    elif call.cache_batch_idx is not None:
        pages = call.cache_batch_idx[:, None]
    else:
        pages = _count(positions.shape[0], positions)[:, None]
    exists = fits & (pages >= 0) & (pages < page_count)
    return pages.long().where(exists, 0), (positions % page_keys).where(exists, 0), exists


def _append(call: CacheCall, positions: Tensor, k: Tensor, v: Tensor) -> None:
    """Leaving out the keys that have no slot would wait for the GPU to count them. So they repeat
    the write of one that has; and if none has, all write back what slot 0 holds."""
    if positions.numel() == 0 or call.capacity == 0:
        return
    pages, rows, exists = (x.flatten() for x in _slots(call, positions))
    source = _count(exists.shape[0], exists).where(exists, exists.int().argmax())
    slots = pages[source], rows[source]
    for cache, new in ((call.k_cache, k), (call.v_cache, v)):
        cache[slots] = new.flatten(0, 1)[source].where(exists.any(), cache[slots].detach())


def rotated(call: CacheCall, cos: Any, sin: Any, interleaved: bool) -> CacheCall:
    """With rotary embeddings on `q` and `k`. Rows past a full cache get the last angles."""
    if call.k is None:
        raise CookbookError("rotary_cos and rotary_sin need the new keys, k")
    check_tensor("rotary_cos", cos, call.q, ("positions", "pairs"))
    check_tensor("rotary_sin", sin, call.q, cos.shape)
    if cos.shape[0] == 0 or 2 * cos.shape[1] > call.q.shape[3]:
        raise CookbookError(
            f"rotary_cos of shape {list(cos.shape)} does not fit heads of {call.q.shape[3]}"
        )
    if cos.shape[0] < call.capacity:
        raise CookbookError(
            f"rotary_cos has {cos.shape[0]} positions, too few for a cache of {call.capacity}"
        )
    lengths, width = _lengths(call), 2 * cos.shape[1]

    def rotate(x: Tensor, step: int) -> Tensor:
        positions = (lengths + step * _count(x.shape[1], x)).clamp(max=cos.shape[0] - 1)
        wide = torch.promote_types(x.dtype, torch.float32)
        c, s = (table[positions][:, :, None].to(wide) for table in (cos, sin))
        axis = -1 if interleaved else -2
        a, b = x[..., :width].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
        turned = torch.stack([a * c - b * s, a * s + b * c], axis).flatten(-2)
        return torch.cat([turned, x[..., width:].to(wide)], -1).to(x.dtype)

    # Without a causal mask or a window, flash_attn puts every query at the first new position.
    is_ordered = call.left >= 0 or call.right >= 0
    q, k = rotate(call.q, int(is_ordered)), rotate(call.k, 1)
    return CacheCall._make((q, *call[1:3], k, *call[4:]))

"""`flash_attn_with_kvcache`."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.arguments import readable
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention_decode import pytorch, variants
from cuda_cookbook.ops.attention_decode.cache_arguments import CacheCall, check, check_tensor
from cuda_cookbook.ops.attention_decode.launch import workspace
from cuda_cookbook.runtime.fallback import before_fallback
from cuda_cookbook.runtime.kernel import card_of
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.private import example_size
from cuda_cookbook.runtime.tensors import common_element, is_on_gpu

_NAME = "flash_attn_with_kvcache"
_PAGE_STEP = 16  # a warp copies this many keys from one page
_MOST_SPLITS = 1024
_LARGEST_INDEX = 2**31 - 1
_LARGEST_CAP = 1e3  # the kernel's tanh errs by 1e-7 of the cap


def _problem(*arguments: Any) -> Problem:
    call = CacheCall(*arguments)
    (batch, queries, heads, dim), (_, page_keys, kv_heads, _) = call.q.shape, call.k_cache.shape
    element = common_element(call.q, among=(torch.float16, torch.bfloat16))
    if call.v_cache.shape[3] != dim:
        raise UnsupportedError("v_cache's head size differs from q's")
    if call.block_table is not None and page_keys % _PAGE_STEP:
        raise UnsupportedError(f"a page does not hold a multiple of {_PAGE_STEP} keys")
    if queries == 0 or heads == 0:
        raise UnsupportedError("there are no queries")
    if call.softcap > _LARGEST_CAP:
        raise UnsupportedError(f"softcap is above {_LARGEST_CAP:g}")
    # Lengths on the device are unknown here, so the keys are split as for a full cache.
    sizes = (batch, heads, kv_heads, queries, call.common_length + call.new_keys, call.left)
    batch, heads, kv_heads, queries, keys, left = map(example_size, sizes)
    keys = keys if left < 0 else min(keys, left + queries)
    return Problem(batch, heads, kv_heads, queries, keys, int(dim), element)


def _allocate(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    batch, queries, heads, _dim = q.shape
    return q.new_empty(q.shape), q.new_empty((batch, heads, queries), dtype=torch.float32)


def _by_head(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else readable(tensor.transpose(1, 2))


def _as_int32(indices: Tensor | None) -> Tensor | None:
    if indices is None or indices.dtype == torch.int32:
        return indices
    return indices.clamp(-1, _LARGEST_INDEX).int()  # so that no bad value wraps into a good one


def _launch(variant: Variant, problem: Problem, run: Run, *arguments: Any) -> tuple[Tensor, Tensor]:
    call = CacheCall(*arguments)
    out, lse = _allocate(call.q)
    q, k_cache, v_cache, k, v = map(_by_head, arguments[:5])
    caches, neither = (k_cache, v_cache), (None, None)
    read, written = (caches, neither) if k is None else (neither, caches)
    split = variants.split_for(variant, problem, card_of(out.device))
    if call.num_splits:
        split = split._replace(parts=min(call.num_splits, _MOST_SPLITS), in_cluster=False)
    run(
        (q, *read, None, k, v, *map(_as_int32, arguments[5:9])),
        (*written, out.transpose(1, 2), lse, workspace(problem, split, out)),
        (call.scale, call.left, call.right, False, call.softcap, call.common_length, split.parts),
    )
    for cache, copy in zip(arguments[1:3], written, strict=True):
        if copy is not None and copy.data_ptr() != cache.data_ptr():
            cache.copy_(copy.transpose(1, 2))
    return out, lse


def _operator(name: str, caches: str) -> Operator:
    return Operator(
        name=_NAME,
        schema=f"{name}(Tensor q, {caches}, Tensor? k, Tensor? v, Tensor? cache_seqlens,"
        " Tensor? cache_batch_idx, Tensor? cache_leftpad, Tensor? block_table, SymInt? length,"
        " float? softmax_scale, SymInt left, SymInt right, float softcap, SymInt num_splits)"
        " -> (Tensor, Tensor)",
        twin=pytorch.with_cache,
        check=check,
        problem=_problem,
        choose=lambda problem, card: variants.DECODE,
        config=variants.config_for,
        allocate=_allocate,
        launch=_launch,
    )


# Two, so that a compiler and autograd know that a call without new keys changes nothing.
READ = _operator("attention_from_cache", "Tensor k_cache, Tensor v_cache")
APPEND = _operator("attention_into_cache", "Tensor(a!) k_cache, Tensor(b!) v_cache")


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention of `q` over a cache, to which `k` and `v` are first appended in place.

    `q` is `[batch, queries, heads, dim]`. The caches are `[sequences, keys, key heads, dim]`, or
    with `block_table` `[pages, keys of a page, key heads, dim]`. `cache_seqlens` counts each
    sequence's keys before the call, and the caller advances it. `causal` and `window_size` put the
    last query at the last key.
    """
    try:
        left, right = window_size
    except (TypeError, ValueError):
        raise CookbookError(f"window_size must be two integers, not {window_size!r}") from None
    lengths, length = (
        (cache_seqlens, None) if isinstance(cache_seqlens, Tensor) else (None, cache_seqlens)
    )
    call: tuple[Any, ...] = (
        *(q, k_cache, v_cache, k, v, lengths, cache_batch_idx, cache_leftpad, block_table),
        *(length, softmax_scale, left, 0 if causal else right, softcap, num_splits),
    )
    if rotary_cos is not None or rotary_sin is not None:
        check(*call)
        call = pytorch.rotated(CacheCall(*call), rotary_cos, rotary_sin, rotary_interleaved)
        before_fallback(_NAME, "no kernel applies rotary_cos and rotary_sin", on_gpu=is_on_gpu(q))
    if alibi_slopes is None:
        results = (READ if k is None else APPEND).run(*call)
    else:
        check(*call)
        check_tensor("alibi_slopes", alibi_slopes, q, (q.shape[2],), (q.shape[0], q.shape[2]))
        results = READ.fall_back("no kernel takes alibi_slopes", *call, alibi_slopes=alibi_slopes)
    return results if return_softmax_lse else results[0]

"""The arguments of `flash_attn_with_kvcache`, and the errors that name a wrong one."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError

_INTEGERS, _NUMBERS = (int, Integral, torch.SymInt), (float, Real, torch.SymFloat, torch.SymInt)
_LARGEST_FP32 = torch.finfo(torch.float32).max


class CacheCall(NamedTuple):
    """In the order of the registered op's schema."""

    q: Tensor
    k_cache: Tensor
    v_cache: Tensor
    k: Tensor | None
    v: Tensor | None
    cache_seqlens: Tensor | None
    cache_batch_idx: Tensor | None
    cache_leftpad: Tensor | None
    block_table: Tensor | None
    length: int | None  # `cache_seqlens`, where that is one number
    softmax_scale: float | None
    left: int  # of the window; -1 for no limit
    right: int
    softcap: float
    num_splits: int

    @property
    def capacity(self) -> int:
        """The most keys that one sequence can hold."""
        pages = 1 if self.block_table is None else self.block_table.shape[1]
        return pages * self.k_cache.shape[1]

    @property
    def common_length(self) -> int:
        return self.capacity if self.length is None else self.length

    @property
    def new_keys(self) -> int:
        return 0 if self.k is None else self.k.shape[1]

    @property
    def scale(self) -> float:
        given = self.softmax_scale
        return 1 / math.sqrt(self.q.shape[3] or 1) if given is None else float(given)


def check(*arguments: Any) -> None:
    call = CacheCall(*arguments)
    _check_vectors(call)
    _check_indices(call)
    _check_options(call)


def check_tensor(name: str, tensor: Any, q: Tensor, *shapes: tuple[int | str, ...]) -> None:
    """It must lie beside `q` and have one of the shapes, in which a word stands for any size."""
    if not isinstance(tensor, Tensor):
        raise CookbookError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.device != q.device:
        raise CookbookError(f"q is on {q.device} but {name} is on {tensor.device}")
    for shape in shapes:
        if tensor.ndim == len(shape) and all(
            isinstance(due, str) or size == due
            for size, due in zip(tensor.shape, shape, strict=True)
        ):
            return
    wanted = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
    raise CookbookError(f"{name} must have shape {wanted}, not {list(tensor.shape)}")


def _check_vectors(call: CacheCall) -> None:
    q, k_cache, v_cache, k, v = call[:5]
    check_tensor("q", q, q, ("batch", "queries", "heads", "head size"))
    batch, _, heads, dim = q.shape
    check_tensor("k_cache", k_cache, q, ("sequences or pages", "keys", "key heads", dim))
    check_tensor("v_cache", v_cache, q, (*k_cache.shape[:3], "head size"))
    kv_heads = k_cache.shape[2]
    if kv_heads == 0 or heads % kv_heads:
        raise CookbookError(f"q's {heads} heads are not a multiple of k_cache's {kv_heads}")
    if (k is None) != (v is None):
        raise CookbookError("k and v must be given together")
    if k is not None:
        check_tensor("k", k, q, (batch, "new keys", kv_heads, dim))
        check_tensor("v", v, q, (*k.shape[:3], v_cache.shape[3]))
    if not q.dtype.is_floating_point or q.dtype.itemsize < 2:
        raise CookbookError(f"q must have a floating-point dtype of 16 bits or more, not {q.dtype}")
    for name, tensor in (("k_cache", k_cache), ("v_cache", v_cache), ("k", k), ("v", v)):
        if tensor is not None and tensor.dtype != q.dtype:
            raise CookbookError(f"q has dtype {q.dtype} but {name} has {tensor.dtype}")


def _check_indices(call: CacheCall) -> None:
    batch = call.q.shape[0]
    for name, tensor, shape in (
        ("cache_seqlens", call.cache_seqlens, (batch,)),
        ("cache_batch_idx", call.cache_batch_idx, (batch,)),
        ("cache_leftpad", call.cache_leftpad, (batch,)),
        ("block_table", call.block_table, (batch, "pages")),
    ):
        if tensor is not None:
            check_tensor(name, tensor, call.q, shape)
            if tensor.dtype not in (torch.int32, torch.int64):
                raise CookbookError(f"{name} must have dtype int32 or int64, not {tensor.dtype}")
    if call.block_table is not None and call.cache_batch_idx is not None:
        raise CookbookError("cache_batch_idx cannot go with block_table; index the table with it")
    if call.block_table is None and call.cache_batch_idx is None and call.k_cache.shape[0] < batch:
        raise CookbookError(f"q has {batch} sequences but k_cache has {call.k_cache.shape[0]}")
    if batch and call.k_cache.shape[0] == 0:
        raise CookbookError("k_cache has no sequences or pages")


def _check_options(call: CacheCall) -> None:
    length, scale, cap = call.length, call.softmax_scale, call.softcap
    if length is None:
        if call.k is not None and call.cache_seqlens is None:
            raise CookbookError("k and v need cache_seqlens, which says where they go")
    elif not isinstance(length, _INTEGERS):
        raise CookbookError(
            f"cache_seqlens must be an integer or a tensor, not {type(length).__name__}"
        )
    elif not 0 <= length <= call.capacity - call.new_keys:
        raise CookbookError(
            f"cache_seqlens of {length} and {call.new_keys} new keys do not fit a cache of"
            f" {call.capacity}"
        )
    if scale is not None and not isinstance(scale, _NUMBERS):
        raise CookbookError(f"softmax_scale must be a number or None, not {type(scale).__name__}")
    if not (isinstance(call.left, _INTEGERS) and isinstance(call.right, _INTEGERS)):
        raise CookbookError(f"window_size must be two integers, not {(call.left, call.right)}")
    if call.left < -1 or call.right < -1:
        raise CookbookError(
            f"window_size must be -1, for no limit, or more: {call.left, call.right}"
        )
    if not isinstance(cap, _NUMBERS) or not 0 <= cap <= _LARGEST_FP32:
        raise CookbookError(f"softcap must be 0 or more, and finite in fp32, not {cap!r}")
    if not isinstance(call.num_splits, _INTEGERS) or call.num_splits < 0:
        raise CookbookError(f"num_splits must be an integer, 0 or more, not {call.num_splits!r}")

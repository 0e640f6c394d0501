"""SDPA's arguments: checked, and viewed as the four axes that the kernels take."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.runtime.private import STAND_INS, example_size
from cuda_cookbook.runtime.tensors import ALIGNMENT_BYTES, common_element

Shape = tuple[int, ...]

_HALVES = (torch.float16, torch.bfloat16)
_NUMBERS = (float, Real, Tensor, torch.SymFloat)
_ALIGNMENT_ELEMENTS = ALIGNMENT_BYTES // 2


def check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *options: Any) -> None:
    """Raises on what SDPA would reject."""
    named = {"query": query, "key": key, "value": value}
    for name, tensor in (named if mask is None else named | {"attn_mask": mask}).items():
        if not isinstance(tensor, Tensor):
            raise CookbookError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor is not query and tensor.device != query.device:
            raise CookbookError(f"query is on {query.device} but {name} is on {tensor.device}")
    _check_options(*options)
    dtype, grouped = query.dtype, options[-1]
    if not dtype.is_floating_point:
        raise CookbookError(f"query must have a floating-point dtype, not {dtype}")
    for name, tensor in named.items():
        if tensor.dtype != dtype:
            raise CookbookError(f"query has dtype {dtype} but {name} has {tensor.dtype}")
        if tensor.ndim < (3 if grouped else 2):
            axes = "heads, length, head size" if grouped else "length, head size"
            raise CookbookError(f"{name} must have shape [..., {axes}], not {list(tensor.shape)}")
    q, k, v = tuple(query.shape), tuple(key.shape), tuple(value.shape)
    _check_sizes(q, k, v, grouped)
    leading = leading_shape(q, k, v, grouped)
    if mask is not None:
        _check_mask(mask, dtype, (*leading, q[-2], k[-2]))


def _check_options(dropout_p: Any, is_causal: Any, scale: Any, enable_gqa: Any) -> None:
    if scale is not None and not isinstance(scale, _NUMBERS):
        raise CookbookError(f"scale must be a number or None, not {type(scale).__name__}")
    if not isinstance(dropout_p, _NUMBERS) or not 0 <= float(dropout_p) <= 1:
        raise CookbookError(f"dropout_p must be a number from 0 to 1, not {dropout_p!r}")
    for name, flag in (("is_causal", is_causal), ("enable_gqa", enable_gqa)):
        if not isinstance(flag, bool):
            raise CookbookError(f"{name} must be True or False, not {type(flag).__name__}")


def _check_sizes(q: Shape, k: Shape, v: Shape, grouped: bool) -> None:
    if q[-1] != k[-1]:
        raise CookbookError(f"query has head size {q[-1]} but key has {k[-1]}")
    if k[-2] != v[-2]:
        raise CookbookError(f"key has length {k[-2]} but value has {v[-2]}")
    if grouped and q[-3] != 0:
        for name, heads in (("key", k[-3]), ("value", v[-3])):
            if heads == 0 or q[-3] % heads:
                raise CookbookError(f"query's {q[-3]} heads are not a multiple of {name}'s {heads}")


def _check_mask(mask: Tensor, dtype: torch.dtype, scores: tuple[int, ...]) -> None:
    if mask.dtype not in (torch.bool, torch.float32, dtype):
        raise CookbookError(
            f"attn_mask must have dtype bool, float32 or query's {dtype}, not {mask.dtype}"
        )
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.dim() > len(scores) or any(size != 1 and size != full for size, full in pairs):
        raise CookbookError(
            f"attn_mask of shape {list(mask.shape)} does not broadcast to {list(scores)}"
        )


def leading_shape(q: Shape, k: Shape, v: Shape, grouped: bool) -> tuple[int, ...]:
    """The output's batch and head axes."""
    shapes = [q[:-2], k[:-2], v[:-2]]
    if grouped:
        shapes[1:] = [(*shape[:-1], q[-3]) for shape in shapes[1:]]
    if len(q) == len(k) == len(v) and shapes[0] == shapes[1] == shapes[2]:
        return shapes[0]
    try:
        return tuple(torch.broadcast_shapes(*shapes))
    except RuntimeError:
        hint = "" if grouped else "; for fewer key heads, pass enable_gqa=True"
        given = f"query is {list(q)}, key is {list(k)} and value is {list(v)}"
        raise CookbookError(f"the batch and head axes do not match: {given}{hint}") from None


def on_four_axes(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Query, key, value and mask as [batch, heads, rows, columns], broadcast in full."""
    q, k, v = query.shape, key.shape, value.shape
    if len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0] and q[1] >= k[1] == v[1] >= 1:
        return query, key, value, None if mask is None else mask.expand(q[0], q[1], q[2], k[2])
    *batch, heads = leading_shape(q, k, v, grouped) or (1,)

    def view(tensor: Tensor, last_three: tuple[int, ...]) -> Tensor:
        tensor = tensor.expand(*batch, *last_three)
        return tensor if len(batch) == 1 else tensor.reshape(math.prod(batch), *last_three)

    query = view(query, (heads, *q[-2:]))
    key, value = view(key, (1, *k)[-3:]), view(value, (1, *v)[-3:])
    if mask is None:
        return query, key, value, None
    # Merging batch axes may copy, so it comes before the mask grows to the size of the scores.
    return (
        query,
        key,
        value,
        view(mask, (1, 1, 1, *mask.shape)[-3:]).expand(*query.shape[:3], k[-2]),
    )


def problem_of(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, training: bool
) -> Problem:
    """For tensors on four axes."""
    (batch, heads, queries, dim), (_, kv_heads, keys, _) = query.shape, key.shape
    _, value_heads, _, value_dim = value.shape
    if value_heads != kv_heads:
        raise UnsupportedError("key and value have different numbers of heads")
    if value_dim == 0:
        raise UnsupportedError("the head size is not a positive multiple of 8")
    if not training and kv_heads > 1 and is_one_head(key, value):
        kv_heads = 1
    sizes: Any = (batch, heads, kv_heads, queries, keys)
    if type(query) in STAND_INS:
        sizes = map(example_size, sizes)
    kind, is_additive = MaskKind.NONE, mask is not None and mask.dtype != torch.bool
    if mask is not None:
        same_for_all = example_size(queries) == 1 or example_size(mask.stride(2), unknown=0) == 0
        kind = MaskKind.KEYS if same_for_all and not is_additive else MaskKind.GENERAL
    element = common_element(query, key, among=_HALVES)
    # `int` adds a guard, as a compiled graph must not get a head that is too large.
    dim, value_dim = int(dim), int(value_dim)
    return Problem(  # type: ignore[call-arg]
        *sizes,
        dim,
        element,
        causal,
        kind,
        training,
        is_additive,
        0 if value_dim == dim else value_dim,
    )


def is_one_head(key: Tensor, value: Tensor) -> bool:
    """One head expanded to many is one group."""
    return example_size(key.stride(1)) == 0 == example_size(value.stride(1))


def strides_fit(tensor: Tensor) -> bool:
    """Whether each row is contiguous, and lies a multiple of 16 bytes from the first."""
    batch, head, row, column = tensor.stride()
    step = _ALIGNMENT_ELEMENTS
    if batch and head and row and not (batch % step or head % step or row % step):
        return column == 1
    pairs = zip(tensor.shape, (batch, head, row), strict=False)
    return column == 1 and all(size == 1 or (gap and gap % step == 0) for size, gap in pairs)


def readable(tensor: Tensor) -> Tensor:
    """The tensor itself where the kernels can read it in place, and otherwise a copy."""
    if strides_fit(tensor) and tensor.data_ptr() % ALIGNMENT_BYTES == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def empty_like(tensor: Tensor) -> Tensor:
    """In its layout, so that [B, S, H, D] comes back as [B, S, H, D], as from SDPA."""
    return torch.empty_like(tensor) if strides_fit(tensor) else tensor.new_empty(tensor.shape)


def empty_output(query: Tensor, value: Tensor) -> Tensor:
    """As `empty_like(query)`, with the value's head size."""
    batch, heads, queries, dim = query.shape
    if value.size(3) == dim:
        return empty_like(query)
    if query.stride(1) < query.stride(2):
        return torch.empty_permuted(
            (batch, heads, queries, value.size(3)),
            (0, 2, 1, 3),
            dtype=query.dtype,
            device=query.device,
        )
    return query.new_empty((batch, heads, queries, value.size(3)))

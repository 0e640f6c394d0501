"""A case's tensors, and the attention formula, a chunk of the scores at a time."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.attention.cases import MASKS, Sizes, sizes_of

Chunk = tuple[slice, slice, slice]

_CHUNK_SCORES = 1 << 25  # 256 MiB in float64
_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def inputs(case: Case, draw: Draw) -> Arguments:
    """Only what differs from SDPA's defaults is passed, so a plain candidate takes (q, k, v)."""
    p = sizes_of(case)
    dtype = _DTYPES[p.element]
    heads = (p.heads, p.kv_heads, p.kv_heads)
    lengths = (p.queries, p.keys, p.keys)
    if case.get("packed"):
        projection = draw(p.batch, max(lengths), sum(heads), p.dim, dtype=dtype)
        parts = projection.transpose(1, 2).split(heads, dim=1)
        query, key, value = (part[:, :, :n] for part, n in zip(parts, lengths, strict=True))
    else:
        query, key, value = (
            draw(p.batch, h, n, p.dim, dtype=dtype) for h, n in zip(heads, lengths, strict=True)
        )
    if "constant" in case.config:
        query.fill_(case["constant"])
        key.fill_(case["constant"])

    options: dict[str, object] = {}
    if "mask" in case.config:
        options["attn_mask"] = _mask(case["mask"], p, draw)
    if p.causal:
        options["is_causal"] = True
    if "scale" in case.config:
        options["scale"] = float(case["scale"])
    if p.kv_heads != p.heads:
        options["enable_gqa"] = True
    return Arguments((query, key, value), options)


def _mask(kind: str, p: Sizes, draw: Draw) -> Tensor:
    def uniform(*shape: int) -> Tensor:
        generator = draw.generator
        drawn = torch.rand(shape, generator=generator, device=generator.device, dtype=torch.float32)
        return drawn.to(draw.device)

    def padding() -> Tensor:
        lengths = (1 + uniform(p.batch, 1, 1, 1)) * p.keys / 2
        return torch.arange(p.keys, device=draw.device) < lengths

    match kind:
        case "padding":
            return padding()
        case "scattered":
            mask = uniform(p.batch, p.heads, 1, p.keys) < uniform(p.batch, p.heads, 1, 1)
            mask[0, 0] = False
            return mask
        case "boolean":
            mask = uniform(p.batch, 1, p.queries, p.keys) < 0.7
            mask[:, :, 0] = False
            return mask
        case "bias":
            bias = 8 * uniform(1, p.heads, p.queries, p.keys) - 4
            return bias.masked_fill(bias < -3, -math.inf)
        case "finfo-min":
            dtype = _DTYPES[p.element]
            mask = torch.zeros(p.batch, 1, p.queries, p.keys, dtype=dtype, device=draw.device)
            # Padded on the left, so that whole tiles come before the first key that counts.
            return mask.masked_fill(~padding().flip(-1), torch.finfo(dtype).min)
    raise CookbookError(f"no mask is named {kind!r}; choose from {', '.join(MASKS)}")


def reference(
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
    """Takes [batch, heads, rows, columns] tensors, and works in float64 throughout.

    A `.cu` candidate receives its arguments in this order.
    """
    wide = torch.float64
    return _formula(wide, wide, query, key, value, attn_mask, is_causal=is_causal, scale=scale)


def yardstick(query: Tensor, *args: Any, enable_gqa: bool = False, **kwargs: Any) -> Tensor:
    """Scores and softmax in fp32; only the probabilities and the result are rounded."""
    return _formula(torch.float32, query.dtype, query, *args, **kwargs)


def _formula(
    working: torch.dtype,
    rounded: torch.dtype,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *mask: Any,
    **options: Any,
) -> Tensor:
    out = query.new_empty((*query.shape[:3], value.size(3)), dtype=rounded)
    values = for_each_head(value, query.size(1), working)
    for chunk, weights in probabilities(working, query, key, *mask, **options):
        out[chunk] = weights.to(rounded).to(working) @ values[chunk[0]]
    return out


def probabilities(
    working: torch.dtype,
    query: Tensor,
    key: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Iterator[tuple[Chunk, Tensor]]:
    """The softmax of the scores in pieces, each with its place among [batch, heads, queries]."""
    batch, heads, queries, _ = query.shape
    keys = key.size(2)
    mask = None if attn_mask is None else attn_mask.expand(batch, heads, queries, keys)
    rows = max(1, min(queries, _CHUNK_SCORES // (heads * keys)))
    sequences = max(1, _CHUNK_SCORES // (heads * keys * rows))
    positions = torch.arange(max(queries, keys), device=query.device)
    for first in range(0, batch, sequences):
        part = slice(first, first + sequences)
        k = for_each_head(key[part], heads, working)
        for top in range(0, queries, rows):
            chunk = (part, slice(None), slice(top, min(top + rows, queries)))
            scores = query[chunk].to(working) @ k.mT * scale_of(query, scale)
            if mask is not None and mask.dtype == torch.bool:
                scores = scores.masked_fill(~mask[chunk], -math.inf)
            elif mask is not None:
                scores = scores + mask[chunk].to(working)
            if is_causal:
                scores = scores.masked_fill(positions[:keys] > positions[chunk[2], None], -math.inf)
            yield chunk, scores.softmax(-1) if mask is None else _softmax_or_zeros(scores)


def scale_of(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.size(-1)) if scale is None else scale


def for_each_head(grouped: Tensor, heads: int, dtype: torch.dtype) -> Tensor:
    group = heads // grouped.size(1)
    return (grouped if group == 1 else grouped.repeat_interleave(group, 1)).to(dtype)


def _softmax_or_zeros(scores: Tensor) -> Tensor:
    """A row with nothing to attend to gives zeros, and gets zero gradients."""
    empty = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)

"""A case's tensors, and the attention formula, a chunk of the scores at a time."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.attention.cases import (
    DEFAULT_WINDOW,
    FURTHER_MASKS,
    MASKS,
    Sizes,
    sizes_of,
    value_dim_of,
)
from cuda_cookbook.ops.attention.dropout_reference import factors, first_seed

Chunk = tuple[slice, slice, slice]

_CHUNK_SCORES = 1 << 25  # 256 MiB in float64
_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def inputs(case: Case, draw: Draw) -> Arguments:
    """Only what differs from SDPA's defaults is passed, so a plain candidate takes (q, k, v)."""
    p = sizes_of(case)
    dtype = _DTYPES[p.element]
    heads = (p.heads, p.kv_heads, p.kv_heads)
    lengths = (p.queries, p.keys, p.keys)
    dims = (p.dim, p.dim, value_dim_of(case))
    if case.get("packed"):
        projection = draw(p.batch, max(lengths), sum(heads), max(dims), dtype=dtype)
        parts = zip(projection.transpose(1, 2).split(heads, dim=1), lengths, dims, strict=True)
        query, key, value = (part[:, :, :n, :d] for part, n, d in parts)
    else:
        shapes = zip(heads, lengths, dims, strict=True)
        query, key, value = (draw(p.batch, *shape, dtype=dtype) for shape in shapes)
    if "constant" in case.config:
        query.fill_(case["constant"])
        key.fill_(case["constant"])

    options: dict[str, object] = {}
    if "mask" in case.config:
        options["attn_mask"] = _mask(case, p, draw)
    if "dropout" in case.config:
        options |= {"dropout_p": float(case["dropout"]), "seed": draw.generator.initial_seed()}
    if p.causal:
        options["is_causal"] = True
    if "scale" in case.config:
        options["scale"] = float(case["scale"])
    if p.kv_heads != p.heads:
        options["enable_gqa"] = True
    return Arguments((query, key, value), options)


def _mask(case: Case, p: Sizes, draw: Draw) -> Tensor:
    def uniform(*shape: int) -> Tensor:
        generator = draw.generator
        drawn = torch.rand(shape, generator=generator, device=generator.device, dtype=torch.float32)
        return drawn.to(draw.device)

    def padding() -> Tensor:
        lengths = (1 + uniform(p.batch, 1, 1, 1)) * p.keys / 2
        return torch.arange(p.keys, device=draw.device) < lengths

    def blocks(side: int, *leading: int) -> Tensor:
        lots = uniform(*leading, p.queries // side + 1, p.keys // side + 1)
        return lots[:, :, rows // side, columns // side]

    rows = torch.arange(p.queries, device=draw.device)[:, None]
    columns = torch.arange(p.keys, device=draw.device)
    match kind := case["mask"]:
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
        case "window":
            oldest = rows + 1 - case.get("window", DEFAULT_WINDOW)
            return ((oldest <= columns) & (columns <= rows))[None, None]
        case "blocks":
            # A hole is rare, so that a tile is mixed by one score and its neighbours are full.
            is_hole = uniform(p.batch, 1, p.queries, p.keys) < 3e-5
            return (blocks(200, p.batch, 1) < 1 / 3) & ~is_hole
        case "head-blocks":
            return blocks(128, 1, p.heads) < 1 / 3
        case "documents":
            cuts = uniform(3, p.batch, 1, 1, 1) * p.queries
            return ((rows < cuts) == (columns < cuts)).all(0) & (columns <= rows)
        case "learned":
            return (4 * uniform(1, p.heads, p.queries, p.keys) - 2).to(_DTYPES[p.element])
        case "key-bias":
            return 4 * uniform(p.batch, 1, 1, p.keys) - 2
    known = ", ".join(MASKS | FURTHER_MASKS)
    raise CookbookError(f"no mask is named {kind!r}; choose from {known}")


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
    seed: int | None = None,
) -> Tensor:
    """Takes [batch, heads, rows, columns] tensors, and works in float64 throughout.

    A `.cu` candidate receives its arguments in this order. `seed` is that of PyTorch's generator.
    """
    wide = torch.float64
    return _formula(wide, wide, query, key, value, attn_mask, dropout_p, is_causal, scale, seed)


def yardstick(query: Tensor, *args: Any, enable_gqa: bool = False, **kwargs: Any) -> Tensor:
    """Scores and softmax in fp32; only the probabilities and the result are rounded."""
    return _formula(torch.float32, query.dtype, query, *args, **kwargs)


def _formula(
    working: torch.dtype,
    rounded: torch.dtype,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    seed: int | None = None,
) -> Tensor:
    out = query.new_empty((*query.shape[:3], value.size(3)), dtype=rounded)
    values = for_each_head(value, query.size(1), working)
    for chunk, weights in probabilities(working, query, key, attn_mask, is_causal, scale):
        if dropout_p:
            weights = weights * dropout_factors(chunk, weights, dropout_p, seed)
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


def dropout_factors(chunk: Chunk, weights: Tensor, rate: float, seed: int | None) -> Tensor:
    assert seed is not None, "dropout has a right answer only for a known seed"
    sequences, heads, rows, keys = weights.shape
    first, top = chunk[0].start, chunk[2].start
    spans = (range(first, first + sequences), heads, range(top, top + rows), range(keys))
    return factors(first_seed(seed, weights.device), rate, *spans).to(weights.dtype)


def scale_of(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.size(-1)) if scale is None else scale


def for_each_head(grouped: Tensor, heads: int, dtype: torch.dtype) -> Tensor:
    group = heads // grouped.size(1)
    return (grouped if group == 1 else grouped.repeat_interleave(group, 1)).to(dtype)


def _softmax_or_zeros(scores: Tensor) -> Tensor:
    """A row with nothing to attend to gives zeros, and gets zero gradients."""
    empty = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)

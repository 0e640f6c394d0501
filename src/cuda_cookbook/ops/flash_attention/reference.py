"""A case's tensors, and the formula, a sequence and a chunk of its scores at a time."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.attention.cases import sizes_of, value_dim_of
from cuda_cookbook.ops.attention.dropout_reference import factors
from cuda_cookbook.ops.attention.reference import for_each_head, scale_of
from cuda_cookbook.ops.flash_attention.cases import (
    NO_LIMIT,
    is_packed,
    lengths_of,
    offsets_of,
    rows_of,
    window_of,
)

_CHUNK_SCORES = 1 << 25  # 256 MiB in float64
_SEED_LIMIT = torch.iinfo(torch.long).max


class Options(NamedTuple):
    """A case's keywords. Causality is `right=0`, and `seed` decides dropout's draws."""

    cu_seqlens_q: Tensor | None = None
    cu_seqlens_k: Tensor | None = None
    max_seqlen: int = 0
    left: int = NO_LIMIT
    right: int = NO_LIMIT
    softmax_scale: float | None = None
    softcap: float = 0.0
    learnable_sink: Tensor | None = None
    dropout_p: float = 0.0
    seed: Tensor | None = None


class Piece(NamedTuple):
    """Some queries of one sequence, or of a whole batch, with the keys that they may see."""

    rows: slice
    columns: slice
    q: Tensor  # these three by the query's heads
    k: Tensor
    v: Tensor
    weights: Tensor  # the softmax, before dropout
    lse: Tensor
    slope: Tensor | float  # of the cap
    kept: Tensor | float  # dropout's factors


def inputs(case: Case, draw: Draw) -> Arguments:
    """Only what differs from the defaults is passed, so a plain candidate takes (q, k, v)."""
    p, (queries, keys) = sizes_of(case), rows_of(case)
    batch = () if is_packed(case) else (p.batch,)
    q = draw(*batch, queries, p.heads, p.dim, dtype=p.element)
    k = draw(*batch, keys, p.kv_heads, p.dim, dtype=p.element)
    v = draw(*batch, keys, p.kv_heads, value_dim_of(case), dtype=p.element)
    poison(case, (q,), (k, v))
    given: dict[str, Any] = dict(zip(("left", "right"), window_of(case), strict=True))
    given |= {"softmax_scale": case.get("scale"), "softcap": float(case.get("cap", 0))}
    if is_packed(case):
        for name, offsets in zip(("cu_seqlens_q", "cu_seqlens_k"), offsets_of(case), strict=True):
            given[name] = torch.tensor(offsets, dtype=torch.int32, device=draw.device)
        given["max_seqlen"] = max(map(max, lengths_of(case)))
    if case.get("sinks"):
        given["learnable_sink"] = draw(p.heads, dtype="fp32")
    if rate := case.get("dropout"):
        where: Any = {"generator": draw.generator, "device": draw.generator.device}
        seed = torch.randint(-_SEED_LIMIT, _SEED_LIMIT, (1,), **where).to(draw.device)
        given |= {"dropout_p": float(rate), "seed": seed}
    defaults = Options._field_defaults
    options = {n: x for n, x in given.items() if isinstance(x, Tensor) or x != defaults[n]}
    return Arguments((q, k, v), options | ({"return_lse": True} if case.get("lse") else {}))


def poison(case: Case, by_query: tuple[Tensor, ...], by_key: tuple[Tensor, ...] = ()) -> None:
    if case.get("poisoned"):
        for tensors, offsets in zip((by_query, by_key), offsets_of(case), strict=True):
            for tensor in tensors:
                for part in (slice(offsets[0]), slice(*offsets[1:3]), slice(offsets[-1], None)):
                    tensor[part] = math.nan


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen: int = 0,
    left: int = NO_LIMIT,
    right: int = NO_LIMIT,
    softmax_scale: float | None = None,
    softcap: float = 0.0,
    learnable_sink: Tensor | None = None,
    dropout_p: float = 0.0,
    seed: Tensor | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Works in float64 throughout. A `.cu` candidate receives its arguments in this order."""
    band = (cu_seqlens_q, cu_seqlens_k, max_seqlen, left, right)
    options = Options(*band, softmax_scale, softcap, learnable_sink, dropout_p, seed)
    return _formula(torch.float64, torch.float64, q, k, v, options, return_lse)


def yardstick(q: Tensor, k: Tensor, v: Tensor, return_lse: bool = False, **options: Any) -> Any:
    """Scores and softmax in fp32; only the weights and the output are rounded."""
    return _formula(torch.float32, q.dtype, q, k, v, Options(**options), return_lse)


def _formula(
    working: torch.dtype,
    stored: torch.dtype,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Options,
    return_lse: bool,
) -> Tensor | tuple[Tensor, Tensor]:
    out = q.new_zeros((*q.shape[:-1], v.size(-1)), dtype=stored)
    lse = q.new_full(by_heads(q).shape[:3], -math.inf, dtype=working)
    for piece in pieces(working, q, k, v, options):
        by_heads(out)[:, :, piece.rows] = (piece.weights * piece.kept).to(stored).to(
            working
        ) @ piece.v
        lse[:, :, piece.rows] = piece.lse
    return (out, lse if q.ndim == 4 else lse[0]) if return_lse else out


def by_heads(tensor: Tensor) -> Tensor:
    """A view as [batch, heads, rows, columns]."""
    return (tensor if tensor.ndim == 4 else tensor[None]).transpose(1, 2)


def pieces(
    working: torch.dtype, q: Tensor, k: Tensor, v: Tensor, options: Options
) -> Iterator[Piece]:
    q, k, v = map(by_heads, (q, k, v))
    (batch, heads), left, right = q.shape[:2], options.left, options.right
    cuts = [[0, q.size(2)], [0, k.size(2)]]
    if options.cu_seqlens_q is not None and options.cu_seqlens_k is not None:
        cuts = [options.cu_seqlens_q.tolist(), options.cu_seqlens_k.tolist()]
    for number, (query_span, key_span) in enumerate(zip(*map(pairwise, cuts), strict=True)):
        queries, keys = query_span[1] - query_span[0], key_span[1] - key_span[0]
        step = max(1, _CHUNK_SCORES // (batch * heads * max(1, keys)))
        for top in range(0, queries, step):
            i = range(top, min(top + step, queries))
            first = 0 if left == NO_LIMIT else max(0, i.start + keys - queries - left)
            last = keys if right == NO_LIMIT else min(keys, i.stop + keys - queries + right)
            j = range(first, max(first, last))
            rows = slice(query_span[0] + i.start, query_span[0] + i.stop)
            columns = slice(key_span[0] + j.start, key_span[0] + j.stop)
            own_q = q[:, :, rows].to(working)
            own_k, own_v = (for_each_head(t[:, :, columns], heads, working) for t in (k, v))
            softmax = _softmax(own_q, own_k, i.start + keys - queries - j.start, options)
            kept: Tensor | float = 1.0
            if options.seed is not None:
                sequences = range(number, number + batch)
                kept = factors(options.seed, options.dropout_p, sequences, heads, i, j).to(working)
            yield Piece(rows, columns, own_q, own_k, own_v, *softmax, kept)


def _softmax(
    q: Tensor, k: Tensor, diagonal: int, options: Options
) -> tuple[Tensor, Tensor, Tensor | float]:
    """The first query's own position is that of key number `diagonal`."""
    scores = q @ k.mT * scale_of(q, options.softmax_scale)
    slope: Tensor | float = 1.0
    if cap := options.softcap:
        squashed = (scores / cap).tanh()
        scores, slope = cap * squashed, 1 - squashed.square()
    visible = torch.ones(scores.shape[2:], dtype=torch.bool, device=q.device)
    if options.left != NO_LIMIT:
        visible = visible.triu(diagonal - options.left)
    if options.right != NO_LIMIT:
        visible = visible.tril(diagonal + options.right)
    sinks = options.learnable_sink
    sinks = q.new_full((1,), -math.inf) if sinks is None else sinks.to(q.dtype)
    beside = sinks[:, None, None].expand(*q.shape[:3], 1)
    logits = torch.cat([scores.masked_fill(~visible, -math.inf), beside], 3)
    weights = logits.softmax(3)[..., :-1].masked_fill(~visible, 0)  # also of a row with nothing
    return weights, logits.logsumexp(3), slope

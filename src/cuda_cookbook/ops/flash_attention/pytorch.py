"""`cuda_cookbook.flash` through PyTorch. Each sequence is attended to on its own, so that nothing
in one, not even NaN, can reach another."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cuda_cookbook.ops.flash_attention.arguments import Call, read_offsets
from cuda_cookbook.ops.flash_attention.banded import Results, attend_in_band, is_traced
from cuda_cookbook.runtime.private import example_size, is_any_autocast_on


def attend(*arguments: Any) -> Results:
    """The output, and the log-sum-exp, which is empty unless it was asked for."""
    call = Call(*arguments)
    q, query_offsets, key_offsets = call.q, call.cu_seqlens_q, call.cu_seqlens_k
    is_cast = is_any_autocast_on() and torch.amp.is_autocast_available(q.device.type)
    with torch.autocast(q.device.type, enabled=False) if is_cast else nullcontext():
        if query_offsets is None or key_offsets is None:
            out, lse = attend_in_band(call)
        elif is_traced(q) or (q.is_cuda and torch.cuda.is_current_stream_capturing()):
            out, lse = _padded(call, query_offsets, key_offsets)
        else:
            out, lse = _one_by_one(call, query_offsets, key_offsets)
    return out.contiguous(), lse.contiguous()


def _one_by_one(call: Call, query_offsets: Tensor, key_offsets: Tensor) -> Results:
    """The host reads the offsets."""
    query_cuts = read_offsets("cu_seqlens_q", query_offsets, call.q.size(0))
    key_cuts = read_offsets("cu_seqlens_k", key_offsets, call.k.size(0))

    def parts(rows: Tensor, cuts: list[int]) -> tuple[Tensor, ...]:
        # Unlike slices, the parts of a split share one gradient.
        sizes = [end - start for start, end in zip([0, *cuts], [*cuts, len(rows)], strict=True)]
        return rows.unsqueeze(0).split(sizes, 1)

    qs, ks, vs = parts(call.q, query_cuts), parts(call.k, key_cuts), parts(call.v, key_cuts)
    sequences = [call._replace(q=q, k=k, v=v) for q, k, v in zip(qs, ks, vs, strict=True)]
    for at in (0, -1):  # the rows before the first offset and after the last see nothing
        k, v = ks[at][:, :0], vs[at][:, :0]
        sequences[at] = sequences[at]._replace(k=k, v=v, learnable_sink=None, alibi_slopes=None)
    if call.alibi_slopes is not None and call.alibi_slopes.ndim == 2:
        for at, slopes in enumerate(call.alibi_slopes, 1):
            sequences[at] = sequences[at]._replace(alibi_slopes=slopes)
    outs, lses = zip(*map(attend_in_band, sequences), strict=True)
    out = torch.cat(outs, 1).squeeze(0)
    return out, torch.cat(lses, 2).squeeze(0) if call.return_lse else lses[0]


def _padded(call: Call, query_offsets: Tensor, key_offsets: Tensor) -> Results:
    """Where the host cannot read the offsets, each sequence is padded to `max_seqlen`.

    As from the kernels, offsets that make no sense give NaN.
    """
    q, q_counts, q_fits = _spread(call.q, query_offsets, call.longest)
    k, k_counts, k_fits = _spread(call.k, key_offsets, call.longest)
    v = _spread(call.v, key_offsets, call.longest)[0]
    out, lse = attend_in_band(call._replace(q=q, k=k, v=v), (q_counts, k_counts))

    rows = torch.arange(call.q.size(0), device=q.device)
    sequence = torch.searchsorted(query_offsets.long().contiguous(), rows, right=True) - 1
    is_inside = (sequence >= 0) & (sequence < q.size(0))
    place = sequence * q.size(1) + rows - query_offsets[sequence]
    spare = q.size(0) * q.size(1)
    place = torch.where(is_inside, place, spare).clamp(0, spare)
    is_nonsense = ~(q_fits & k_fits)
    out = pad(out.flatten(0, 1), (0, 0, 0, 0, 0, 1))[place].masked_fill(is_nonsense, math.nan)
    if call.return_lse:
        lse = pad(lse.transpose(0, 1).flatten(1), (0, 1), value=-math.inf)[:, place]
    return out, lse


def _spread(rows: Tensor, offsets: Tensor, longest: int) -> tuple[Tensor, Tensor, Tensor]:
    """[sequences, length, ...] with zeros for padding; the lengths; whether they make sense."""
    total, counts = rows.size(0), offsets.diff()
    length = torch.sym_min(longest, total) if example_size(longest, unknown=0) > 0 else total
    steps = torch.arange(length, device=rows.device)
    sources = torch.where(steps < counts[:, None], offsets[:-1, None] + steps, total)
    fits = ((counts >= 0) & (counts <= length)).all() & (offsets[0] >= 0) & (offsets[-1] <= total)
    return pad(rows, (0, 0, 0, 0, 0, 1))[sources.clamp(0, total)], counts, fits

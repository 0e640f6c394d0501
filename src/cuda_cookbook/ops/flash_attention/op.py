"""The operator behind `cuda_cookbook.flash`: its calls as those of the attention kernel."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.attention.featured import featured_operator
from cuda_cookbook.ops.flash_attention import pytorch
from cuda_cookbook.ops.flash_attention.arguments import Call, check, power_of_two
from cuda_cookbook.runtime.private import example_size
from cuda_cookbook.runtime.tensors import ALIGNMENT_BYTES, needs_gradient

_HEAD_STEP = ALIGNMENT_BYTES // 2
_INT32 = torch.iinfo(torch.int32)


def _normalise(*arguments: Any) -> tuple[Any, ...]:
    call = Call(*arguments)
    sinks = call.learnable_sink
    if call.alibi_slopes is not None:
        raise UnsupportedError("the kernels take no alibi_slopes")
    query_offsets = _as_int32(call.cu_seqlens_q)
    is_shared = call.cu_seqlens_k is call.cu_seqlens_q
    return (
        *map(_by_heads, call[:3]),
        None,
        None if sinks is None else sinks.float().contiguous(),
        query_offsets,
        query_offsets if is_shared else _as_int32(call.cu_seqlens_k),
        call.seed,
        call.scale,
        False,  # SDPA's kind of causality
        call.left,
        call.right,
        call.softcap,
        call.dropout_p,
        power_of_two(example_size(call.longest, unknown=0)),
        call.deterministic,
        call.return_lse,
        needs_gradient(call.q, call.k, call.v, sinks),
    )


def _by_heads(rows: Tensor) -> Tensor:
    """As [batch, heads, rows, columns]. Packed sequences are a batch of one."""
    if missing := -rows.shape[-1] % _HEAD_STEP:
        rows = pad(rows, (0, missing))
    return (rows if rows.ndim == 4 else rows.unsqueeze(0)).transpose(1, 2)


def _as_int32(offsets: Tensor | None) -> Tensor | None:
    if offsets is not None and offsets.dtype != torch.int32:
        offsets = offsets.clamp(_INT32.min, _INT32.max).int()  # nonsense must not wrap into sense
    return None if offsets is None else offsets.contiguous()


def _restore(results: tuple[Tensor, ...], *arguments: Any) -> tuple[Tensor, Tensor]:
    out, lse, value = results[0].transpose(1, 2), results[2], arguments[2]
    if value.ndim == 3:
        out, lse = out.squeeze(0), lse.squeeze(0) if arguments[-1] else lse
    if value.shape[-1] % _HEAD_STEP:
        out = out[..., : value.shape[-1]]
    return out.contiguous(), lse  # callers merge the heads with `view`


FLASH = featured_operator(
    "flash_attention_forward",
    name="flash",
    call_schema="flash_attention(Tensor q, Tensor k, Tensor v, Tensor? cu_seqlens_q,"
    " Tensor? cu_seqlens_k, Tensor? learnable_sink, Tensor? alibi_slopes, Tensor? seed,"
    " float dropout_p, float? softmax_scale, int left, int right, float softcap, SymInt longest,"
    " bool deterministic, bool return_lse) -> (Tensor, Tensor)",
    twin=pytorch.attend,
    check=check,
    normalise=_normalise,
    restore=_restore,
    autocasts=False,  # the public functions cast q, k and v, and leave a sink its precision
)

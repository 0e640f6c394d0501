"""The masks of a Transformers model: SDPA's own, with a note where a mask of keys says the same.

A model may read, slice or extend its mask, so it gets the four-axis tensor that it would get on
SDPA. The note is an attribute of that tensor, so whatever is computed from it has none.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.runtime.private import writes_to

_NOTE = "cookbook_padding"


@dataclass(frozen=True)
class Padding:
    """A mask that hides padding and, if causal, the future."""

    keys: Tensor  # [batch, 1, 1, keys]
    is_causal: bool
    writes: int | None  # to the mask when it was made; a compiled graph does not count them


def make_mask(**request: Any) -> Tensor | None:
    """Takes and returns what Transformers' `sdpa_mask` does."""
    if not is_compiling() and torch.is_inference_mode_enabled():
        with torch.inference_mode(False):  # whose tensors do not count writes
            return make_mask(**request)

    from transformers.masking_utils import (
        bidirectional_mask_function,
        causal_mask_function,
        sdpa_mask,
    )

    pattern, padding = request.get("mask_function"), request.get("attention_mask")
    queries = request.get("q_length")
    if padding is None or queries is None:
        return sdpa_mask(**request)
    if pattern is causal_mask_function and _is_whole_prompt(padding, request):
        mask = sdpa_mask(**request)
        return None if mask is None else _noted(mask, padding[:, None, None], is_causal=True)
    may_be_left_to_the_flag = request.get("allow_is_causal_skip", True)
    if pattern is bidirectional_mask_function and not may_be_left_to_the_flag:
        row = sdpa_mask(**{**request, "q_length": 1})
        if row is None:
            return None
        return _noted(row.expand(-1, -1, queries, -1), row, is_causal=False)
    return sdpa_mask(**request)


def _is_whole_prompt(padding: Tensor, request: dict[str, Any]) -> bool:
    """Whether the queries are the keys, as `is_causal` assumes."""
    past, length = request.get("q_offset", 0), request["q_length"]
    if isinstance(past, Tensor) or past or request.get("kv_offset"):  # a tensor is on the GPU
        return False
    return request["kv_length"] == length > 1 and padding.shape == (request["batch_size"], length)


def _noted(mask: Tensor, keys: Tensor, *, is_causal: bool) -> Tensor:
    """`keys` must not be a view of `mask`: the garbage collector cannot see that cycle."""
    setattr(mask, _NOTE, Padding(keys, is_causal, None if is_compiling() else writes_to(mask)))
    return mask


def padding_of(mask: Tensor) -> Padding | None:
    """The note on a mask from `make_mask`, while it still holds."""
    note = getattr(mask, _NOTE, None)
    if note is None or note.writes is None or is_compiling() or note.writes == writes_to(mask):
        return note
    if not note.is_causal:
        raise UnsupportedError("it writes into its mask, whose rows share their memory")
    return None


def with_indices(mask: Tensor | None, indices: Any, query: Tensor, key: Tensor) -> Tensor:
    """Sparse attention: each query sees only the keys that it lists. -1 is an empty slot."""
    rows, keys = (query.size(0), query.size(2)), key.size(2)
    if not isinstance(indices, Tensor) or indices.is_floating_point() or indices.shape[:-1] != rows:
        raise UnsupportedError("its `indices` are not integers of shape [batch, queries, chosen]")
    chosen = indices.new_zeros((*rows, keys + 1), dtype=torch.bool)
    chosen.scatter_(-1, torch.where(indices < 0, keys, indices).long(), True)
    return _within(mask, chosen[:, None, :, :keys])


def with_documents(
    mask: Tensor | None, query_starts: Any, key_starts: Any, query: Tensor, key: Tensor
) -> Tensor:
    """Packing: each query sees only the keys of its own document."""
    if not all(isinstance(x, Tensor) and x.dim() == 1 for x in (query_starts, key_starts)):
        raise UnsupportedError("`cu_seq_lens_q` and `cu_seq_lens_k` must both be one-axis tensors")
    if query.size(0) != 1 or query.size(2) != key.size(2):
        raise UnsupportedError("`cu_seq_lens_q` needs a batch of one row, and no cached keys")
    tokens = torch.arange(key.size(2), device=key.device)
    of_query = torch.bucketize(tokens, query_starts.to(key.device), right=True)
    of_key = torch.bucketize(tokens, key_starts.to(key.device), right=True)
    return _within(mask, of_query.view(1, 1, -1, 1) == of_key)


def with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return _within(bias, mask) if mask.dtype == torch.bool else bias + mask


def _within(mask: Tensor | None, visible: Tensor) -> Tensor:
    if mask is None:
        return visible
    if mask.dtype == torch.bool:
        return mask & visible
    return torch.where(visible, mask, torch.finfo(mask.dtype).min)

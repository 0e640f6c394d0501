"""The masks of a Transformers model: SDPA's own, with a layout where lengths say the same."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.models.layout import Layout, Request, layout_for
from cuda_cookbook.models.lazy_mask import LazyMask, build

_NOTE = "cookbook_layout"


def make_mask(**request: Any) -> Tensor | None:
    """Takes and returns what Transformers' `sdpa_mask` does."""
    from transformers.masking_utils import sdpa_mask

    layout = None if torch.jit.is_tracing() else layout_for(request)
    if layout is None:
        return sdpa_mask(**request)
    if is_compiling():
        # The compiler drops a mask that nobody reads. What is computed from it has no such note.
        mask = build(request)
        setattr(mask, _NOTE, layout)
        return mask
    return None if _sdpa_needs_no_mask(layout, request) else LazyMask.of(request, layout)


def _sdpa_needs_no_mask(layout: Layout, request: Request) -> bool:
    keys, window = request["kv_length"], request.get("local_size")
    if layout.keys is not None or layout.offsets is not None or (window and keys >= window):
        return False
    if layout.right == 0:
        return bool(request.get("allow_is_causal_skip", True) and request["q_length"] == keys)
    return bool(request.get("allow_is_bidirectional_skip"))


def layout_of(mask: Tensor) -> Layout | None:
    """That of a mask from `make_mask`, while it still holds."""
    return mask.current_layout() if isinstance(mask, LazyMask) else getattr(mask, _NOTE, None)


def in_full(mask: Tensor | None) -> Tensor | None:
    return mask.in_full() if isinstance(mask, LazyMask) else mask


def with_indices(mask: Tensor | None, indices: Any, query: Tensor, key: Tensor) -> Tensor:
    """Sparse attention: each query sees only the keys that it lists. -1 is an empty slot."""
    rows, keys = (query.size(0), query.size(2)), key.size(2)
    if not isinstance(indices, Tensor) or indices.is_floating_point() or indices.shape[:-1] != rows:
        raise UnsupportedError("its `indices` are not integers of shape [batch, queries, chosen]")
    chosen = indices.new_zeros((*rows, keys + 1), dtype=torch.bool)
    chosen.scatter_(-1, torch.where(indices < 0, keys, indices).long(), True)
    return within(mask, chosen[:, None, :, :keys])


def check_documents(query_starts: Any, key_starts: Any, query: Tensor, key: Tensor) -> None:
    if not all(isinstance(x, Tensor) and x.dim() == 1 for x in (query_starts, key_starts)):
        raise UnsupportedError("`cu_seq_lens_q` and `cu_seq_lens_k` must both be one-axis tensors")
    if query.size(0) != 1 or query.size(2) != key.size(2):
        raise UnsupportedError("`cu_seq_lens_q` needs a batch of one row, and no cached keys")


def with_documents(
    mask: Tensor | None, query_starts: Tensor, key_starts: Tensor, key: Tensor
) -> Tensor:
    """Packing: each query sees only the keys of its own document."""
    tokens = torch.arange(key.size(2), device=key.device)
    of_query = torch.bucketize(tokens, query_starts.to(key.device), right=True)
    of_key = torch.bucketize(tokens, key_starts.to(key.device), right=True)
    return within(mask, of_query.view(1, 1, -1, 1) == of_key)


def with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return within(bias, mask) if mask.dtype == torch.bool else bias + mask


def within(mask: Tensor | None, visible: Tensor) -> Tensor:
    if mask is None:
        return visible
    if mask.dtype == torch.bool:
        return mask & visible
    return torch.where(visible, mask, torch.finfo(mask.dtype).min)

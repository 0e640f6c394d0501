"""Attention by FlashAttention-4 and by compiled FlexAttention, for the recipes' baselines."""

import os
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.utils.weak import WeakTensorKeyDictionary

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.baselines import compiled_once

_read: Any = WeakTensorKeyDictionary()


class Band(NamedTuple):
    """Query i sees key j where `lowest <= j - i <= highest`, and both lie in one sequence."""

    lowest: int | None = None
    highest: int | None = None
    offsets: tuple[int, ...] | None = None

    def formula(self, queries: int, device: torch.device) -> Callable[..., Tensor]:
        """As FlexAttention takes it."""
        (lowest, highest, offsets), sequence = self, None
        if offsets is not None:
            rows = torch.arange(queries, device=device)
            sequence = torch.searchsorted(rows.new_tensor(offsets), rows, right=True).int()

        def is_visible(batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
            visible = j >= 0 if highest is None else j - i <= highest
            if lowest is not None:
                visible = visible & (j - i >= lowest)
            return visible if sequence is None else visible & (sequence[i] == sequence[j])

        return is_visible


@cache
def flash_attention_4() -> Any:
    # Without its disk cache, each worker would compile every configuration again.
    os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")
    try:
        from flash_attn import cute
    except ImportError as error:
        raise UnsupportedError(f"FlashAttention-4 does not load: {error}") from error
    return cute


def require_hopper_halves(query: Tensor, value: Tensor) -> None:
    """What FlashAttention-4 would meet with an assertion."""
    if torch.cuda.get_device_capability(query.device) < (9, 0):
        raise UnsupportedError("FlashAttention-4 is for Hopper and later cards")
    if query.size(-1) % 8 or value.size(-1) % 8:
        raise UnsupportedError("FlashAttention-4 takes head sizes that are multiples of 8")


def read_once(tensor: Tensor, read: Callable[[Tensor], Any]) -> Any:
    """For a tensor that is the same in every draw of a case, so that no timed call reads it."""
    if tensor not in _read:
        _read[tensor] = read(tensor)
    return _read[tensor]


def flex(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    band: Band,
    scale: float | None = None,
    score_mod: Callable[..., Tensor] | None = None,
) -> Tensor:
    """On [batch, heads, rows, columns]. A band's block mask is built once, on its first call."""
    if min(query.size(3), value.size(3)) < 16:
        raise UnsupportedError("FlexAttention takes head sizes from 16")
    blocks = _block_mask(band, query.size(2), key.size(2), query.device)
    grouped = query.size(1) != key.size(1)
    attend = compiled_once(flex_attention)
    return attend(query, key, value, score_mod, blocks, scale=scale, enable_gqa=grouped)


@lru_cache(maxsize=8)
def _block_mask(band: Band, queries: int, keys: int, device: torch.device) -> BlockMask | None:
    if band == Band():
        return None
    return create_block_mask(band.formula(queries, device), None, None, queries, keys, device)

"""An attention call reduced to the plain values that choose its kernel."""

from enum import IntEnum
from typing import NamedTuple


class MaskKind(IntEnum):
    NONE = 0
    KEYS = 1  # boolean and the same for every query, as key padding is
    GENERAL = 2


_TILE_MAP = 3  # MaskKind::kTiles in csrc/attention/mask.cuh


class Problem(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int
    element: str = "fp16"
    causal: bool = False
    mask: MaskKind = MaskKind.NONE
    training: bool = False  # the rows' statistics are wanted, as a backward pass will follow
    is_additive: bool = False  # of the mask
    value_dim: int = 0  # 0: the same as `dim`
    windowed: bool = False  # see `band_of`
    packed: bool = False  # then the lengths are those of all sequences together
    capped: bool = False
    dropout: bool = False
    sinks: bool = False
    mask_gradient: bool = False
    mask_is_aligned: bool = True  # in whole pieces of 16 bytes, of the element type
    lse: bool = False  # the log-sum-exp is an output
    longest: int = 0  # about the longest packed sequence; 0 if that is not known

    @property
    def head_dim(self) -> int:
        """The compiled head size; smaller heads are padded with zeros on the way in."""
        return max(64, -(-max(self.dim, self.value_dim) // 64) * 64)

    @property
    def value_head_dim(self) -> int:
        """The same for the values. Only DeepSeek's pair of sizes has kernels of its own."""
        return 128 if self.head_dim == 192 and 0 < self.value_dim <= 128 else self.head_dim

    @property
    def is_wide(self) -> bool:
        return self.head_dim > 128

    @property
    def has_tile_map(self) -> bool:
        """Hopper's kernels read such a mask once, and then skip its empty tiles."""
        return self.mask == MaskKind.GENERAL and not self.is_additive

    @property
    def is_plain(self) -> bool:
        """What every rung of the ladder takes."""
        features = (self.element, self.dim, self.kv_heads, self.causal, self.mask)
        is_basic = features == ("fp16", 64, self.heads, False, MaskKind.NONE)
        return is_basic and self.value_dim in (0, 64) and not self.switches()

    def switches(self) -> dict[str, int]:
        """Those of csrc/attention/features.cuh that are on."""
        named = {
            "window": self.windowed,
            "packed": self.packed,
            "cap": self.capped,
            "dropout": self.dropout,
            "sinks": self.sinks,
        }
        return {name: 1 for name, is_on in named.items() if is_on}

    def features(self) -> dict[str, int | str]:
        return {"element": self.element, "head_dim": self.head_dim, "mask": int(self.mask)}

    def hopper_features(self) -> dict[str, int | str]:
        features = {**self.features(), "causal": int(self.causal), **self.switches()}
        if self.value_head_dim != self.head_dim:
            features["value_dim"] = self.value_head_dim
        if self.has_tile_map:  # which includes the diagonal
            features |= {"mask": _TILE_MAP, "causal": 0}
        return features


def band_of(queries: int, keys: int, left: int, right: int, packed: bool) -> tuple[bool, bool]:
    """(causal, windowed) for a window round the bottom-right diagonal, where -1 is no limit.

    A window that hides nothing, or only what plain causality does, gets the plain kernel.
    """
    if packed:
        return False, True
    hides_left, hides_right = 0 <= left < keys - 1, 0 <= right < queries - 1
    if not hides_left and hides_right and right == 0 and queries == keys:
        return True, False
    return False, hides_left or hides_right

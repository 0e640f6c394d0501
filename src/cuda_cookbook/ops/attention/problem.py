"""An attention call reduced to the plain values that choose its kernel."""

from enum import IntEnum
from typing import NamedTuple


class MaskKind(IntEnum):
    NONE = 0
    KEYS = 1  # boolean and the same for every query, as key padding is
    GENERAL = 2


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
    training: bool = False  # a backward pass will follow
    is_additive: bool = False  # of the mask

    @property
    def head_dim(self) -> int:
        """The compiled head size; smaller heads are padded with zeros on the way in."""
        return 64 if self.dim <= 64 else 128

    @property
    def is_plain(self) -> bool:
        """What every rung of the ladder takes."""
        features = (self.element, self.dim, self.kv_heads, self.causal, self.mask)
        return features == ("fp16", 64, self.heads, False, MaskKind.NONE)

    def features(self) -> dict[str, int | str]:
        return {
            "element": self.element,
            "head_dim": self.head_dim,
            "causal": int(self.causal),
            "mask": int(self.mask),
        }

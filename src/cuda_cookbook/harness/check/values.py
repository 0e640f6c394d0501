"""The distributions that a case's `values` names. Needs no torch until it draws."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cuda_cookbook.core.errors import CookbookError

if TYPE_CHECKING:
    import torch

# "tiny" hides whole outputs under a fixed atol. "huge" overflows exp, and a square in fp16.
SCALES = {"randn": 1.0, "large": 16.0, "tiny": 2.0**-10, "huge": 128.0}
# Each goes into one draw alone: in both factors of a product, it would leave no digit to check.
EXTREMES = ("huge", "raised", "lowered", "far-lowered", "outlier", "huge-outlier")
INFINITIES = ("infinite", "masked")

SPECIAL_VALUES = (math.inf, -math.inf, math.nan, 0.0, -0.0)
ONE_SPECIAL_IN = 32  # of each kind

PAST_EXP = 100.0  # exp overflows fp32 at 88.7
FAR = 30_000.0  # still finite in fp16
OUTLIERS = {"outlier": PAST_EXP, "huge-outlier": FAR}
# As high as leaves a row some spread, which a variance taken as E[x²] - E[x]² then loses.
HIGHEST = {"torch.float16": 1000.0, "torch.bfloat16": 200.0, "torch.float32": 4000.0}
LOWERED_BY = {"lowered": (-1000.0, -120.0), "far-lowered": (-FAR,)}
HARD_ROW_EVERY = 4


@dataclass(frozen=True)
class Values:
    kind: str
    scale: float = 1.0
    only_draw: int | None = None  # counted from 1

    @classmethod
    def named(cls, text: str) -> Values:
        """Such as "large", "3*randn", "outlier" or, in the second draw, "outlier@2"."""
        kind, at, number = text.replace(" ", "").partition("@")
        factor, times, base = kind.partition("*")
        try:
            if kind in (*EXTREMES, "masked") and (draw := int(number) if at else 1) > 0:
                return cls(kind, SCALES.get(kind, 1.0), draw)
            if kind in (*SCALES, "infinite") and not at:
                return cls(kind, SCALES.get(kind, 1.0))
            if times and base == "randn" and not at and math.isfinite(float(factor)):
                return cls("randn", float(factor))
        except ValueError:
            pass
        known = ", ".join(dict.fromkeys((*SCALES, *EXTREMES, *INFINITIES)))
        raise CookbookError(f"unknown values {text!r}; choose from {known}, N*randn")

    @property
    def is_extreme(self) -> bool:
        return self.kind in EXTREMES

    def apply(
        self, normal: torch.Tensor, draw: int, dtype: torch.dtype, generator: torch.Generator
    ) -> None:
        """Changes a contiguous fp32 tensor of ordinary values, which is to become `dtype`."""
        import torch

        if not normal.numel() or self.only_draw not in (None, draw):
            return
        if self.scale != 1:
            normal *= self.scale
        if self.kind == "infinite":
            lots = torch.randint(
                ONE_SPECIAL_IN, normal.shape, generator=generator, device=normal.device
            )
            for lot, special in enumerate(SPECIAL_VALUES):
                normal.masked_fill_(lots == lot, special)
        elif self.only_draw:
            self._change_late_rows(torch.atleast_2d(normal).flatten(0, -2), dtype, generator)

    def _change_late_rows(
        self, rows: torch.Tensor, dtype: torch.dtype, generator: torch.Generator
    ) -> None:
        """The first half stays ordinary, to fool a kernel that picks its path by a sample."""
        import torch

        count, width = rows.shape
        step = HARD_ROW_EVERY if count >= 8 * HARD_ROW_EVERY else 1
        late = torch.arange(count - 1, count // 2 - 1, -step, device=rows.device)
        if self.kind in OUTLIERS:
            from_end = torch.randint(
                max(1, width // 4), late.shape, generator=generator, device=rows.device
            )
            from_end[0] = 0  # the very last element, which a dropped tile would miss
            rows[late, width - 1 - from_end] = OUTLIERS[self.kind]
        elif self.kind == "masked":
            rows[late, : width // 2] = -math.inf
        elif self.kind != "huge":
            raised = (HIGHEST.get(str(dtype), PAST_EXP), PAST_EXP)
            shifts = rows.new_tensor(LOWERED_BY.get(self.kind, raised))
            rows[late] += shifts.repeat(len(late))[: len(late), None]

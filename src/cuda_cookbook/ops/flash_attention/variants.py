"""The ladder of `flash-attention`: three switches of the Hopper kernel, turned on one by one.

The portable kernel stands beside it.
"""

from dataclasses import replace

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL, PORTABLE

_MASKED_TILES = replace(
    HOPPER_KERNEL.switch(
        "masked-tiles",
        "Every key tile of a sequence is visited, and what is out of sight is hidden by position.",
        skip_tiles=0,
        longest_first=0,
        polynomial_cap=0,
    ),
    parent=None,
    timed_on=("packed", "window"),
    shipped=False,
    tuned=False,
)
_SKIPPED_TILES = _MASKED_TILES.switch(
    "skipped-tiles", "A job visits only the key tiles that one of its rows can see.", skip_tiles=1
)
_LONGEST_FIRST = replace(
    _SKIPPED_TILES.switch(
        "longest-first",
        "Packed jobs are sorted on the device, so that the short ones fill the gaps at the end.",
        longest_first=1,
    ),
    timed_on=("packed", "cap"),
)
SHIPPED = replace(
    _LONGEST_FIRST.switch(
        "polynomial-cap",
        "While the logits stay well below the cap, tanh is a polynomial and needs no exponential.",
        polynomial_cap=1,
    ),
    timed_on=None,
    shipped=True,
    tuned=True,
)

_PORTABLE = replace(
    PORTABLE,
    idea="The kernel for other cards, with mma.sync, which tells the features apart at run time.",
    parent=None,
    timed_on=("packed",),
)

VARIANTS = (_PORTABLE, _MASKED_TILES, _SKIPPED_TILES, _LONGEST_FIRST, SHIPPED)


def kernel_of(rung: Variant) -> Variant:
    """The switches are on unless they are given, so the top rung needs no build of its own."""
    if not rung.shipped:
        return rung
    return HOPPER_KERNEL if rung.needs == HOPPER_KERNEL.needs else PORTABLE

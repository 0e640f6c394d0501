"""The ladder of `transpose`."""

from dataclasses import replace

from cuda_cookbook.core.variant import Variant

NAIVE = Variant(
    "naive",
    "read along rows, write down columns",
    "transpose/naive.cu",
    config={"thread_rows": 16},
    timed_on=("8192",),
)
TILED = replace(
    NAIVE.switch("tiled", "turn each tile round in shared memory", padded=0, swizzled=0),
    source="transpose/tiled.cu",
)
PADDED = replace(
    TILED.switch("padded", "one word of padding in each row", padded=1),
    catalogue="bank-conflicts",
)
SWIZZLED = replace(
    TILED.switch("swizzled", "an XOR in place of the padding", swizzled=1),
    catalogue="bank-conflicts",
)
MORE_ROWS = replace(
    PADDED.switch("more-rows", "more rows, so more loads in flight, a thread", thread_rows=4),
    timed_on=None,
    shipped=True,
)

VARIANTS = (NAIVE, TILED, PADDED, SWIZZLED, MORE_ROWS)

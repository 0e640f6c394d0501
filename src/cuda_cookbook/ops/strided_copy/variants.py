"""The ladder of `strided-copy`."""

from dataclasses import replace

from cuda_cookbook.core.variant import Variant

ONE_PER_THREAD = Variant(
    "one-per-thread",
    "one thread copies one element",
    "strided-copy/gather.cu",
    config={"unroll": 1},
    timed_on=("stride-1",),
)
UNROLLED = replace(
    ONE_PER_THREAD.switch("unrolled", "four loads in flight a thread", unroll=4),
    catalogue="unrolling",
    timed_on=None,
    shipped=True,
)

VARIANTS = (ONE_PER_THREAD, UNROLLED)

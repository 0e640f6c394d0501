"""The ladder of `add`."""

from cuda_cookbook.core.variant import Variant

ONE_PER_THREAD = Variant(
    "one-per-thread",
    "one thread adds one pair of elements",
    "add/one_per_thread.cu",
    config={"threads": 256},
    timed_on=("2^24",),
)
GRID_2D = Variant(
    "grid-2d",
    "a 2D grid, so that each matrix has its own strides",
    "add/grid_2d.cu",
    parent=ONE_PER_THREAD.name,
    config={"threads": 256},
    timed_on=("2^24",),
    shipped=True,
)
VECTOR_LOADS = Variant(
    "vector-loads",
    "16 bytes a load",
    "add/vector_loads.cu",
    parent=ONE_PER_THREAD.name,
    config={"threads": 256},
    shipped=True,
)

VARIANTS = (ONE_PER_THREAD, GRID_2D, VECTOR_LOADS)

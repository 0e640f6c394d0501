"""The ladder of `relu`."""

from cuda_cookbook.core.variant import Variant

VECTOR_LOADS = Variant(
    "vector-loads",
    "forward and backward kernels with 16 bytes a load",
    "relu/vector_loads.cu",
    config={"threads": 256},
    shipped=True,
)
FUSED_ADD = Variant(
    "fused-add",
    "add and ReLU in one kernel, so the sum never reaches memory",
    "relu/fused_add.cu",
    parent=VECTOR_LOADS.name,
    config={"threads": 256},
    timed_on=("add-relu",),
    shipped=True,
)

VARIANTS = (VECTOR_LOADS, FUSED_ADD)

"""The ladder of `swiglu`."""

from dataclasses import replace

from cuda_cookbook.core.variant import Variant

# The kernel takes an activation by its place here. The last two are GELU's `approximate`.
ACTIVATIONS = ("silu", "none", "tanh")

FUSED = Variant(
    "fused",
    "one kernel a pass, so the activation never reaches memory",
    "swiglu/fused.cu",
    config={"threads": 256, "load_bytes": 4},
    timed_on=("llama-forward",),
)
VECTOR_LOADS = replace(
    FUSED.switch("vector-loads", "8 bytes a load, for more bytes in flight", load_bytes=8),
    timed_on=None,
    shipped=True,
)
WIDEST_LOADS = replace(
    VECTOR_LOADS.switch("widest-loads", "16 bytes a load", load_bytes=16),
    timed_on=FUSED.timed_on,
    shipped=False,
)

VARIANTS = (FUSED, VECTOR_LOADS, WIDEST_LOADS)

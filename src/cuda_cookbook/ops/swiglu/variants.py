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
    timed_on=("llama-train",),
)
VECTOR_LOADS = replace(
    FUSED.switch("vector-loads", "16 bytes a load", load_bytes=16), timed_on=None, shipped=True
)

VARIANTS = (FUSED, VECTOR_LOADS)

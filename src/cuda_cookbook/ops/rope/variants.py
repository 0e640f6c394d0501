"""The ladder of `rope`."""

from dataclasses import replace

from cuda_cookbook.core.variant import Variant

FUSED = Variant(
    "fused",
    "q and k in one kernel, which moves each element once",
    "rope/fused.cu",
    config={"threads": 256, "heads_per_thread": 1, "overlapped_launch": 0},
    timed_on=("llama-train",),
)
SHARED_ANGLES = FUSED.switch(
    "shared-angles", "a thread loads cos and sin once for two heads", heads_per_thread=2
)
OVERLAPPED_LAUNCH = replace(
    FUSED.switch("overlapped-launch", "start while the previous kernel ends", overlapped_launch=1),
    timed_on=None,
    shipped=True,
)

VARIANTS = (FUSED, SHARED_ANGLES, OVERLAPPED_LAUNCH)

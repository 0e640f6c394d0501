"""The variants of `flash-attention-backward`: the two summits of `attention-backward`."""

from dataclasses import replace

from cuda_cookbook.ops.attention_backward.portable_variants import PORTABLE
from cuda_cookbook.ops.attention_backward.variants import SHIPPED

VARIANTS = (
    replace(
        PORTABLE,
        idea="The kernel for other cards, with mma.sync, which reads its band at run time.",
        parent=None,
        timed_on=("packed",),
    ),
    replace(
        SHIPPED,
        name="hopper",
        idea="A block owns a tile of keys, and visits only the queries that can see one of them.",
        parent=None,
    ),
)

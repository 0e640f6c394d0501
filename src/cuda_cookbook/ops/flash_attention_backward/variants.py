"""The one variant of `flash-attention-backward`: the top rung of `attention-backward`."""

from dataclasses import replace

from cuda_cookbook.ops.attention_backward.variants import SHIPPED

VARIANTS = (
    replace(
        SHIPPED,
        name="hopper",
        idea="A block owns a tile of keys, and visits only the queries that can see one of them.",
        parent=None,
    ),
)

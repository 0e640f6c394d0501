"""The one rung of `linear-cross-entropy`."""

from cuda_cookbook.core.variant import Variant

IN_PLACE = Variant(
    "in-place",
    "a chunk of logits at a time becomes its own gradient, between products by torch.matmul",
    "linear-cross-entropy/in_place.cu",
    shipped=True,
    tuned=True,
)

VARIANTS = (IN_PLACE,)

"""The one rung of `cross-entropy`. The steps that lead to it are softmax's."""

from cuda_cookbook.core.variant import Variant

ONLINE = Variant(
    "online",
    "one pass for the loss and one for the gradient, with two numbers a row kept between them",
    "cross-entropy/online.cu",
    shipped=True,
    tuned=True,
)

VARIANTS = (ONLINE,)

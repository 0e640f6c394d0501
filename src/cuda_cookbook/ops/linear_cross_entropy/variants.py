"""The one rung of `linear-cross-entropy`."""

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.variant import Config, Variant

IN_PLACE = Variant(
    "in-place",
    "a chunk of logits at a time becomes its own gradient, between products by torch.matmul",
    "linear-cross-entropy/in_place.cu",
    shipped=True,
    tuned=True,
)

VARIANTS = (IN_PLACE,)


def config_for(variant: Variant, element: str, card: Card) -> Config:
    return {"element": element, "clusters": "wgmma" in card.instructions}

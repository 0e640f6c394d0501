"""The one rung of `layer-norm`, which stands on the top of `rms-norm`'s ladder."""

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.variant import Config, Variant
from cuda_cookbook.ops.rms_norm import variants as rms_norm

CENTRED = Variant(
    "centred",
    "Two reductions of a row in registers give a variance that survives a large mean.",
    "layer-norm/centred.cu",
    config=rms_norm.SHIPPED.config,
    shipped=True,
    tuned=True,
)

VARIANTS = (CENTRED,)


def forward_config(variant: Variant, problem: rms_norm.Problem, card: Card) -> Config:
    return {**rms_norm.forward_config(variant, problem, card), "backward": 0}


def backward_config(variant: Variant, problem: rms_norm.Problem, card: Card) -> Config:
    return {**rms_norm.backward_config(variant, problem, card), "backward": 1}

"""The one rung of `cross-entropy`. The steps that lead to it are softmax's."""

from typing import NamedTuple

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.variant import Config, Variant

ONLINE = Variant(
    "online",
    "one pass for the loss and one for the gradient, with two numbers a row kept between them",
    "cross-entropy/online.cu",
    shipped=True,
    tuned=True,
)

VARIANTS = (ONLINE,)


class Problem(NamedTuple):
    element: str
    is_copied: bool = False  # the classes do not lie along memory


def config_for(variant: Variant, problem: Problem, card: Card) -> Config:
    # Launches that overlap came with the same cards as wgmma.
    return {"element": problem.element, "overlap": int("wgmma" in card.instructions)}


def slower(problem: Problem, card: Card) -> str | None:
    reason = "PyTorch is faster where a row's classes are not neighbours in memory"
    return reason if problem.is_copied else None

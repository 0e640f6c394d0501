"""The ladder of `rms-norm`. Its rungs are backward passes, which share one forward pass."""

from dataclasses import replace
from typing import NamedTuple

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Config, Variant


class Problem(NamedTuple):
    element: str
    weight: str  # the element type of the weight and the bias


FORWARD = Variant(
    "forward",
    "A team of threads holds a row in its registers.",
    "rms-norm/forward.cu",
    shipped=True,
    tuned=True,
)

_TWO_PASSES = Variant(
    "two-passes",
    "One kernel sums along the rows, and another down the columns.",
    "rms-norm/backward.cu",
    config={"one_pass": 0, "prefetch": 0, "last_rows_first": 0},
    timed_on=("train",),
)
_ONE_PASS = _TWO_PASSES.switch(
    "one-pass",
    "A block takes row after row, and keeps the sums of the weight's gradient in registers.",
    one_pass=1,
)
_PREFETCH = _ONE_PASS.switch(
    "prefetch",
    "The next row is on its way to shared memory while this one is reduced.",
    prefetch=1,
)
SHIPPED = replace(
    _PREFETCH.switch(
        "last-rows-first",
        "Start with the rows that the kernel before touched last, which the L2 cache still holds.",
        last_rows_first=1,
    ),
    timed_on=None,
    shipped=True,
    tuned=True,
)

VARIANTS = (_TWO_PASSES, _ONE_PASS, _PREFETCH, SHIPPED)


def backward_config(variant: Variant, problem: Problem, card: Card) -> Config:
    if not variant.shipped and problem.element != "bf16":
        raise UnsupportedError("the lower rungs are built for bf16 alone")
    return {"element": problem.element, "clusters": "wgmma" in card.instructions}


def forward_config(variant: Variant, problem: Problem, card: Card) -> Config:
    return {**backward_config(variant, problem, card), "weight": problem.weight}

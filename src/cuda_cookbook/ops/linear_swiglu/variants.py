"""The ladder of `linear-swiglu`, and where it beats two library products."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Config, Variant

EPILOGUE = Variant(
    "epilogue",
    "the matmul applies the gate before it stores a tile",
    "linear-swiglu/epilogue.cu",
    # The tile of the matmul's top rung, for x @ weight.T.
    config={
        "tile_m": 128,
        "tile_n": 256,
        "stages": 4,
        "band": 16,
        "a_transposed": 0,
        "b_transposed": 1,
        "spread_epilogue": 0,
    },
    needs="wgmma",
    tuned=True,
)
SPREAD_EPILOGUE = replace(
    EPILOGUE.switch(
        "spread-epilogue", "the gate is applied during the next tile's products", spread_epilogue=1
    ),
    shipped=True,
)

VARIANTS = (EPILOGUE, SPREAD_EPILOGUE)

# Of the result, what a cluster of two SMs computes at a time.
_CLUSTER_ROWS, _CLUSTER_COLUMNS = 256, 128
# The least share of the card that the tiles must keep busy, over all their turns. After a
# short sum the gate is more of the work, so fusing it makes up for more idle SMs.
_LEAST_FILL, _LEAST_FILL_IF_SHORT, _SHORT_SUM = 0.8, 0.55, 1024


class Problem(NamedTuple):
    m: int  # tokens
    n: int  # the result's width
    k: int  # the width of x
    element: str
    copies: bool = False  # an operand must be moved, or the result cut to its width


def choose(problem: Problem, card: Card) -> Variant:
    if SPREAD_EPILOGUE.needs not in card.instructions:
        raise UnsupportedError("the fused kernel needs Hopper's tensor cores")
    return SPREAD_EPILOGUE


def config_for(variant: Variant, problem: Problem, card: Card) -> Config:
    if problem.element == "fp32":
        raise UnsupportedError("the fused kernel takes fp16 and bf16")
    return {"element": problem.element}


def slower(problem: Problem, card: Card) -> str | None:
    if problem.copies:
        return "the fused kernel would have to copy a transposed or misaligned operand"
    clusters = card.sm_count // 2
    turns = ceil(ceil(problem.m / _CLUSTER_ROWS) * ceil(problem.n / _CLUSTER_COLUMNS) / clusters)
    least_fill = _LEAST_FILL_IF_SHORT if problem.k <= _SHORT_SUM else _LEAST_FILL
    if problem.m * problem.n < least_fill * turns * clusters * _CLUSTER_ROWS * _CLUSTER_COLUMNS:
        return "the fused kernel's tiles would leave too much of the GPU idle"
    return None

"""The ladder of `softmax`, which is the ladder of every reduction."""

from typing import NamedTuple

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Config, Variant

NAIVE = Variant("naive", "one thread for each row", "softmax/naive.cu", timed_on=("8192",))
SHARED_MEMORY = Variant(
    "shared-memory",
    "a block for each row, and a tree of partial results in shared memory",
    "softmax/shared_memory.cu",
    parent=NAIVE.name,
    config={"threads": 256},
    timed_on=("8192",),
)
WARP_SHUFFLES = Variant(
    "warp-shuffles",
    "a warp reduces in its registers, which leaves one barrier",
    "softmax/warp_shuffles.cu",
    parent=SHARED_MEMORY.name,
    config={"threads": 256},
    timed_on=("8192",),
)
ONLINE = Variant(
    "online",
    "the maximum and the sum in one pass",
    "softmax/online.cu",
    parent=WARP_SHUFFLES.name,
    config={"threads": 256},
    timed_on=("8192",),
)
REGISTERS = Variant(
    "registers",
    "the row is read once, in 16-byte vectors, and held in registers",
    "softmax/registers.cu",
    parent=ONLINE.name,
    shipped=True,
    tuned=True,
)
CLUSTER = Variant(
    "cluster",
    "a cluster of blocks holds a row that is too long for one",
    "softmax/cluster.cu",
    parent=REGISTERS.name,
    needs="wgmma",  # clusters came with the same cards
    timed_on=("131072",),
    shipped=True,
    tuned=True,
)

VARIANTS = (NAIVE, SHARED_MEMORY, WARP_SHUFFLES, ONLINE, REGISTERS, CLUSTER)

# Up to here, blocks that each hold a row still fit an SM two at a time.
_LONGEST_IN_A_BLOCK_BYTES = 32 << 10


class Problem(NamedTuple):
    element: str
    result: str  # the same, or fp32
    width: int
    is_backward: bool = False
    is_copied: bool = False  # the rows do not lie along memory


def choose(problem: Problem, card: Card) -> Variant:
    row_bytes = problem.width * (4 if problem.result == "fp32" else 2)
    is_long = row_bytes * (1 + problem.is_backward) > _LONGEST_IN_A_BLOCK_BYTES
    return CLUSTER if is_long and CLUSTER.needs in card.instructions else REGISTERS


def config_for(variant: Variant, problem: Problem, card: Card) -> Config:
    is_lesson = problem.element == problem.result == "bf16" and not problem.is_backward
    if not (variant.shipped or is_lesson):
        raise UnsupportedError("this rung is built only for the forward pass in bf16")
    return {"element": problem.element, "result": problem.result}


def slower(problem: Problem, card: Card) -> str | None:
    reason = "PyTorch is faster along an axis whose elements are not neighbours in memory"
    return reason if problem.is_copied else None

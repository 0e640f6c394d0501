"""The decoding ladder: which calls it takes, with what config, and how their keys are split."""

from dataclasses import replace

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Config, Variant
from cuda_cookbook.ops.attention.problem import Problem

MOST_QUERIES = 64

# These use mma.sync but declare no need of it. Memory limits them, so a card with newer tensor
# cores is no reason to prefer a library, which is what such a declaration would bring about.
FOLDED = Variant(
    "folded",
    "The query heads that share a key head become the rows of one block.",
    "attention-decode/decode.cu",
    parent="prefill",
    config={"stages": 2, "early_launch": 0},
    timed_on=("b1-8k",),
)
DECODE = replace(
    FOLDED, name="decode", config={"early_launch": 1}, shipped=True, tuned=True, timed_on=None
)
VARIANTS = (FOLDED, DECODE)


def takes(problem: Problem, card: Card) -> bool:
    """Whether `cc.attention` should prefer this kernel to the prefill kernel."""
    if problem.training or problem.queries > MOST_QUERIES or not _has_head_size(problem.dim):
        return False
    return 0 not in problem[:6] and problem.keys >= (256 if _rows(problem) <= 16 else 1024)


def _has_head_size(dim: int) -> bool:
    return 0 < dim <= 256 and dim % 8 == 0


def config_for(variant: Variant, problem: Problem, card: Card) -> Config:
    if not _has_head_size(problem.dim):
        raise UnsupportedError("the head size is not a multiple of 8 from 8 to 256")
    if problem.training:
        raise UnsupportedError("the decoding kernel saves nothing for a backward pass")
    head_dim = 64 if problem.dim <= 64 else 128 if problem.dim <= 128 else 256
    rows = block_rows(problem)
    return {
        "element": problem.element,
        "head_dim": head_dim,
        "rows": rows,
        "masked": int(bool(problem.mask)),
        "wgmma": int(rows == 64 and head_dim == 128 and "wgmma" in card.instructions),
        "stages": 3 if head_dim <= 128 else 2,
    }


def _rows(problem: Problem) -> int:
    return problem.heads // (problem.kv_heads or 1) * problem.queries


def block_rows(problem: Problem) -> int:
    rows = _rows(problem)
    return 16 if rows <= 16 and problem.dim <= 128 else 32 if rows <= 32 else 64


def splits_for(variant: Variant, problem: Problem, sm_count: int) -> int:
    if variant is FOLDED:
        return 1
    jobs = problem.batch * problem.kv_heads * -(-_rows(problem) // block_rows(problem))
    return max(1, min(sm_count // (jobs or 1), problem.keys // 64))

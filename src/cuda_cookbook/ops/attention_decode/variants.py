"""The decoding ladder: which calls it takes, and with what config."""

from dataclasses import replace

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Config, Variant
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention_decode.splitting import Split, best_split, block_rows, head_dim

_MOST_QUERIES, _FEWEST_KEYS = 64, 128

# The rungs use mma.sync but declare no need of it. Such a declaration sends a call to PyTorch on a
# card with newer tensor cores, and these kernels are limited by memory.
FOLDED = Variant(
    "folded",
    "The query heads that share a key head become the rows of one block.",
    "attention-decode/decode.cu",
    parent="prefill",
    config={"split_keys": 0, "stages": 1, "early_launch": 0, "evict_first": 0, "cluster_merge": 0},
    timed_on=("b1-8k",),
    tuned=True,
)
_SPLIT_KEYS = FOLDED.switch(
    "split-keys",
    "The keys are split between blocks, and a second kernel merges their partial softmaxes.",
    split_keys=1,
)
_RING = _SPLIT_KEYS.switch(
    "ring", "Two tiles are on their way while a third is multiplied.", stages=3
)
_EARLY_LAUNCH = replace(
    _RING.switch(
        "early-launch", "Each kernel is launched while the one before it runs.", early_launch=1
    ),
    needs="wgmma",
    timed_on=("b1-8k", "b16-4k"),  # `evict-first` is compared on a cache beyond the L2's size too
)
_EVICT_FIRST = _EARLY_LAUNCH.switch(
    "evict-first",
    "Keys that are read only once are the first to leave the L2 cache.",
    evict_first=1,
)
DECODE = replace(
    FOLDED,
    name="decode",
    idea="On Hopper a few splits form a cluster, and merge with no second kernel.",
    parent=_EARLY_LAUNCH.name,
    config={"split_keys": 1},  # the other switches follow the card
    timed_on=None,
    shipped=True,
)
VARIANTS = (FOLDED, _SPLIT_KEYS, _RING, _EARLY_LAUNCH, _EVICT_FIRST, DECODE)


def takes(problem: Problem, card: Card) -> bool:
    """Whether `cc.attention` should prefer this kernel to the prefill kernel."""
    # SDPA's causal mask starts at the top left, so few queries see as few keys.
    if problem.queries > _MOST_QUERIES or problem.keys < _FEWEST_KEYS or problem.causal:
        return False
    if problem.training or 0 in problem[:6] or not _has_head_size(problem.dim):
        return False
    if not _is_hopper(card):  # that prefill kernel has 128 rows, and the same instructions
        return True
    return split_for(DECODE, problem, card).time_us < _prefill_us(problem, card)


def _prefill_us(problem: Problem, card: Card) -> float:
    """Hopper's, as fitted on an H100: each query head has an SM, and walks all of its keys."""
    waves = -(-problem.batch * problem.heads // card.sm_count)
    key_us = {64: 0.0075, 128: 0.0097, 256: 0.02}[head_dim(problem)] * (1.5 if problem.mask else 1)
    busy_us = waves * (0.7 + problem.keys * key_us)
    memory_us = problem.batch * problem.kv_heads * problem.keys * problem.dim * 4 / 3.1e6
    return 1.8 + max(busy_us, memory_us) + 0.2 * min(busy_us, memory_us)


def _is_hopper(card: Card) -> bool:
    return "wgmma" in card.instructions


def _has_head_size(dim: int) -> bool:
    return 0 < dim <= 256 and dim % 8 == 0


def config_for(variant: Variant, problem: Problem, card: Card) -> Config:
    if not _has_head_size(problem.dim):
        raise UnsupportedError("the head size is not a multiple of 8 from 8 to 256")
    if problem.training:
        raise UnsupportedError("the decoding kernel saves nothing for a backward pass")
    padded, rows, is_hopper = head_dim(problem), block_rows(problem), _is_hopper(card)
    if not variant.shipped and (problem.element, padded, rows, problem.mask) != (
        "bf16",
        128,
        16,
        0,
    ):
        raise UnsupportedError("this rung takes only 16 rows of bf16 heads of 128, with no mask")
    return {
        "element": problem.element,
        "head_dim": padded,
        "rows": rows,
        "masked": int(bool(problem.mask)),
        "wgmma": int(is_hopper and rows == 64 and padded <= 128),
        "stages": 3 if padded <= 128 else 2,  # wide queries take the third one's place
        "early_launch": int(is_hopper),
        "evict_first": 0,
        "cluster_merge": int(is_hopper),
    }


def split_for(variant: Variant, problem: Problem, card: Card) -> Split:
    if not variant.config["split_keys"]:
        return Split(0, 1, False)
    return best_split(problem, card.sm_count, variant.shipped and _is_hopper(card))

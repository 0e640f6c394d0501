"""The attention ladder, which rung a problem gets, and with what config."""

from dataclasses import replace

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Config, Variant
from cuda_cookbook.ops.attention.hopper_variants import HOPPER_RUNGS, long_sums, tiling
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention_decode import variants as decoding

_HEADLINE = ("s512",)

# csrc/attention/tiled/config.cuh explains each.
_SWITCHES_OFF: Config = {
    "warps": 4,
    "key_tile": 64,
    "row_blocks": 1,
    "tile_layout": "plain",
    "unroll": 0,
    "async_copy": 0,
    "mask_edges_only": 0,
    "fold_scale": 0,
    "lazy_rescale": 0,
    "query_in_registers": 0,
    "tensor_sums": 0,
    "min_blocks": 1,
}

NAIVE = Variant(
    "naive",
    "Three kernels, with every score written to memory between them.",
    "attention/naive.cu",
    timed_on=_HEADLINE,
)
_ONLINE_SOFTMAX = Variant(
    "online-softmax",
    "One kernel: tiles in shared memory and a running softmax, so no score is stored.",
    "attention/online_softmax.cu",
    parent=NAIVE.name,
    config=_SWITCHES_OFF,
    timed_on=_HEADLINE,
)
_TENSOR_CORES = Variant(
    "tensor-cores",
    "Both products run on the tensor cores, through mma.sync.",
    "attention/mma_sync.cu",
    parent=_ONLINE_SOFTMAX.name,
    config=_SWITCHES_OFF,
    needs="mma.sync",
    catalogue="tensor-cores",
    timed_on=_HEADLINE,
)


_PADDED = _TENSOR_CORES.switch(
    "padded",
    "Rows padded by 16 bytes, so that ldmatrix meets no bank conflict.",
    "bank-conflicts",
    tile_layout="padded",
)
_SWIZZLED = _TENSOR_CORES.switch(
    "swizzled",
    "A swizzle removes the same conflicts, and wastes no shared memory.",
    "bank-conflicts",
    tile_layout="swizzled",
)
_CP_ASYNC = _SWIZZLED.switch(
    "cp-async",
    "cp.async fetches the next tile while this one is multiplied.",
    "cp-async",
    async_copy=1,
)
_UNROLLED = _CP_ASYNC.switch(
    "unrolled",
    "The copies and Q Kᵀ are unrolled, so that their loads overlap.",
    "unrolling",
    unroll=1,
)
_EDGE_MASKS = _UNROLLED.switch(
    "edge-masks", "Only a tile that crosses an edge is masked.", mask_edges_only=1
)
_FOLDED_SCALE = _EDGE_MASKS.switch(
    "folded-scale", "Scale and maximum reach each score in one FMA.", fold_scale=1
)
_FEWER_RESCALES = _FOLDED_SCALE.switch(
    "fewer-rescales",
    "The output is rescaled only when a row's maximum grows a lot.",
    lazy_rescale=1,
)
_OCCUPANCY = _FEWER_RESCALES.switch(
    "occupancy",
    "__launch_bounds__ trades registers for one more block on each SM.",
    "occupancy",
    min_blocks=4,
)
_TWO_ROW_BLOCKS = _FEWER_RESCALES.switch(
    "two-row-blocks",
    "The opposite trade: more registers, so that each fragment of K and V is used twice.",
    row_blocks=2,
)
_PORTABLE_RUNG = _TWO_ROW_BLOCKS.switch("portable", "Q stays in registers.", query_in_registers=1)
PORTABLE = replace(_PORTABLE_RUNG, timed_on=None, shipped=True)
_MMA_ROW_SUMS = _PORTABLE_RUNG.switch(
    "mma-row-sums", "The tensor cores also sum the rows of P.", tensor_sums=1
)
# Hopper's first kernel keeps Q in registers, which must not be credited to TMA.
_RESIDENT_QUERIES = _FOLDED_SCALE.switch(
    "resident-queries",
    "Q stays in registers, with one row block: the loop that Hopper's rungs start from.",
    query_in_registers=1,
)

VARIANTS = (
    NAIVE,
    _ONLINE_SOFTMAX,
    _TENSOR_CORES,
    _PADDED,
    _SWIZZLED,
    _CP_ASYNC,
    _UNROLLED,
    _EDGE_MASKS,
    _FOLDED_SCALE,
    _FEWER_RESCALES,
    _OCCUPANCY,
    _TWO_ROW_BLOCKS,
    PORTABLE,
    _MMA_ROW_SUMS,
    _RESIDENT_QUERIES,
    *HOPPER_RUNGS,
)

HOPPER_KERNEL = next(variant for variant in HOPPER_RUNGS if variant.shipped)

# The naive rung keeps every score in memory; this many take 2 GiB.
_MOST_STORED_SCORES = 1 << 29


def decodes(problem: Problem, card: Card) -> bool:
    """Whether few queries meet many keys, in a call that the decoding kernel takes."""
    return not (problem.switches() or problem.value_dim) and decoding.takes(problem, card)


def choose(problem: Problem, card: Card) -> Variant:
    if decodes(problem, card):
        return decoding.DECODE
    return HOPPER_KERNEL if HOPPER_KERNEL.needs in card.instructions else PORTABLE


def stores_scores(variant: Variant) -> bool:
    return variant.source == NAIVE.source


def config_for(variant: Variant, problem: Problem, card: Card) -> Config:
    if variant is decoding.DECODE:
        return decoding.config_for(variant, problem, card)
    require_head_sizes(problem)
    # The rungs of the features' own ladder are the shipped kernel with a switch off.
    takes_all = variant.shipped or "skip_tiles" in variant.config
    if not (takes_all or problem.is_plain):
        raise UnsupportedError("this rung takes only fp16 heads of size 64, with no mask or groups")
    if problem.training and not takes_all:
        raise UnsupportedError("this rung saves nothing for a backward pass")
    batch, heads, _, queries, keys = problem[:5]
    if stores_scores(variant) and batch * heads * queries * keys > _MOST_STORED_SCORES:
        raise UnsupportedError("the scores would take more than 2 GiB")
    if variant.needs == "wgmma":
        config = problem.hopper_features() | tiling(problem)
        return config | (long_sums(problem) if takes_all else {})
    require_portable(problem)
    # Causality is read at run time, and so is most of what these three switches cover.
    config = problem.features() | ({"complete": 1} if variant.shipped else {})
    if problem.switches():
        config["window"] = 1
    if problem.capped or problem.dropout:
        config["cap_or_dropout"] = 1
    return config


def require_portable(problem: Problem) -> None:
    if problem.is_wide:
        raise UnsupportedError("the head size is above 128, which only the Hopper kernel takes")
    if problem.packed and problem.mask:
        raise UnsupportedError("packed sequences take no mask")


def require_head_sizes(problem: Problem) -> None:
    if problem.head_dim > 256:
        raise UnsupportedError("the head size is above 256")
    if problem.dim == 0 or problem.dim % 8 or problem.value_dim % 8:
        raise UnsupportedError("the head size is not a positive multiple of 8")

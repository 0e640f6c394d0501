"""The rungs of the backward ladder that every card from sm_80 runs.

csrc/attention-backward/portable/config.cuh explains each switch.
"""

from dataclasses import replace
from math import ceil

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Config, Variant
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.ops.attention.variants import require_portable

_QUERY_TILE = 64

# The first rung keeps P and dS in memory; for this many scores they take 2 GiB.
_MOST_STORED_SCORES = 1 << 28

_FORMULAS = Variant(
    "formulas",
    "The chain rule as it is written, with P and dS stored in memory.",
    "attention-backward/portable/formulas.cu",
    timed_on=("s512",),
)
_RECOMPUTED = Variant(
    "recomputed",
    "Tiles on the tensor cores, with P recomputed from each row's statistics in place of stored.",
    "attention-backward/portable/mma_sync.cu",
    parent=_FORMULAS.name,
    config={"prefetch": 0, "coalesced_sums": 0, "key_blocks": 1},
    needs="mma.sync",
    timed_on=("s512",),
)
_COALESCED_SUMS = _RECOMPUTED.switch(
    "coalesced-sums",
    "The sums of dQ lie in the order of the registers, so an atomic addition fills one line.",
    coalesced_sums=1,
)
_PREFETCHED = _COALESCED_SUMS.switch(
    "prefetched", "The next Q and dO arrive during this step's products.", prefetch=1
)
PORTABLE = replace(
    _PREFETCHED.switch(
        "portable",
        "With heads of 64 a warp takes 32 keys, so that each fragment of Q and dO is used twice.",
        key_blocks=2,
    ),
    timed_on=None,
    shipped=True,
    tuned=True,
)

PORTABLE_RUNGS = (_FORMULAS, _RECOMPUTED, _COALESCED_SUMS, _PREFETCHED, PORTABLE)


def config_for(variant: Variant, problem: Problem) -> Config:
    require_portable(problem)
    if not (variant.shipped or problem.is_plain):
        raise UnsupportedError("this rung takes only fp16 heads of size 64, with no mask or groups")
    if variant.source == _FORMULAS.source and _scores(problem) > _MOST_STORED_SCORES:
        raise UnsupportedError("P and dS would take more than 2 GiB")
    if problem.capped and problem.mask_gradient:
        raise UnsupportedError("a mask under a cap gets no gradient")
    # All else is read at run time, a mask of keys included.
    mask = MaskKind.GENERAL if problem.mask == MaskKind.GENERAL else MaskKind.NONE
    cap_or_dropout = problem.capped or problem.dropout
    return problem.features() | {"mask": int(mask), "cap_or_dropout": int(cap_or_dropout)}


def _scores(problem: Problem) -> int:
    return problem.batch * problem.heads * problem.queries * problem.keys


def workspace_words(variant: Variant, problem: Problem, packed_sequences: int) -> int:
    if variant.source == _FORMULAS.source:
        return 2 * _scores(problem)
    # For each query tile: its sums of dQ, three terms a row, four words more, and eight counts.
    tiles = problem.batch * problem.heads * (ceil(problem.queries / _QUERY_TILE) + packed_sequences)
    ticket = 4
    return tiles * (_QUERY_TILE * (problem.head_dim + 3) + 4 + 8) + ticket

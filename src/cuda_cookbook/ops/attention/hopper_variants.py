"""The rungs of the attention ladder that need Hopper, and the tile sizes of the top one.

csrc/attention/hopper/config.cuh explains each switch.
"""

from dataclasses import replace

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.problem import MaskKind, Problem

_HEADLINE = ("s512",)
# How the softmax rescales matters most where the logits are far apart.
_ALSO_PEAKED = (*_HEADLINE, "s512-3randn")

_TMA = Variant(
    "tma",
    "One thread asks the copy engine for a whole tile.",
    "attention/tma_tiles.cu",
    parent="resident-queries",
    config={
        "wgmma": 0,
        "consumers": 1,
        "key_tile": 64,
        "key_slots": 4,
        "persistent": 0,
        "order": "kSerial",
        "rescale": "kAlways",
        "tensor_sums": 0,
        "overlap_launch": 0,
        "take_turns": 0,
        "stagger_ns": 0,
        "polynomial_every": 0,
        "queries_in_registers": 1,
    },
    needs="wgmma",
    timed_on=_HEADLINE,
)
_WGMMA = _TMA.switch(
    "wgmma",
    "Four warps multiply together, straight from shared memory.",
    wgmma=1,
    queries_in_registers=0,
)
_SPECIALISED = replace(
    _WGMMA.switch(
        "warp-specialised",
        "One warp only fetches, for four warpgroups that only compute.",
        consumers=4,
    ),
    source="attention/warp_specialised.cu",
)
_PERSISTENT = _SPECIALISED.switch(
    "persistent",
    "One block stays on each SM, and fetches its next job during this one.",
    persistent=1,
)
_PAIRED = replace(
    _PERSISTENT.switch(
        "paired-products",
        "The next Q Kᵀ starts together with this P V, so a tile costs one wait.",
        order="kPaired",
    ),
    timed_on=_ALSO_PEAKED,
)
_OVERLAPPED = _PAIRED.switch(
    "overlapped-softmax", "The softmax starts while P V still runs.", order="kOverlapped"
)
_LAZY = _PAIRED.switch(
    "lazy-rescale", "The reference moves only when a weight would overflow fp16.", rescale="kLazy"
)
_OPTIMISTIC = _LAZY.switch(
    "optimistic-softmax",
    "No search for the maximum: guess it, and check the weights afterwards.",
    rescale="kOptimistic",
)
_TENSOR_SUMS = replace(
    _OPTIMISTIC.switch(
        "tensor-sums", "Ones beside V make the tensor cores sum the weights.", tensor_sums=1
    ),
    timed_on=_HEADLINE,
)
_DEPENDENT_LAUNCH = _TENSOR_SUMS.switch(
    "dependent-launch", "Blocks get ready while the previous kernel drains.", overlap_launch=1
)
_DEEP_RING = _DEPENDENT_LAUNCH.switch(
    "hopper",
    "The ring holds a whole job, and each head size and mask gets tiles that suit it.",
    key_slots=8,
)

_BY_PROBLEM = ("consumers", "key_slots", "tensor_sums", "take_turns")
_HOPPER = replace(
    _DEEP_RING,
    config={name: value for name, value in _DEEP_RING.config.items() if name not in _BY_PROBLEM},
    timed_on=None,
    shipped=True,
    tuned=True,
)

HOPPER_RUNGS = (
    _TMA,
    _WGMMA,
    _SPECIALISED,
    _PERSISTENT,
    _PAIRED,
    _OVERLAPPED,
    _LAZY,
    _OPTIMISTIC,
    _TENSOR_SUMS,
    _DEPENDENT_LAUNCH,
    _HOPPER,
    _DEEP_RING.switch("take-turns", "A token fixes the order of the warpgroups.", take_turns=1),
    _DEEP_RING.switch("staggered-start", "The warpgroups start a step apart.", stagger_ns=500),
    _DEEP_RING.switch(
        "polynomial-exp2", "One exponential in eight is a polynomial.", polynomial_every=8
    ),
    _DEEP_RING.switch(
        "three-consumers",
        "One warpgroup fewer leaves the registers to keep Q in.",
        consumers=3,
        queries_in_registers=1,
    ),
)


def tiling(problem: Problem) -> dict[str, int | str]:
    """The switches in _BY_PROBLEM, and the compiled head size."""
    if problem.is_wide:
        return _wide_tiling(problem)
    if problem.head_dim == 64:
        # The softmax is the limit here, so the sums go to the tensor cores where registers allow.
        spared = int(problem.is_additive or problem.dropout or problem.capped)
        # They sum the rounded weights, which suits the output but would show in a log-sum-exp.
        sums = int(not (spared or problem.lse))
        return {"consumers": 4 - spared, "key_slots": 8, "tensor_sums": sums, "take_turns": 0}
    # The output takes twice the registers and a slot twice the memory. The tensor cores are the
    # limit now, so they get no sums, and heads of up to 96 skip a quarter of their work.
    is_plain = problem.mask == MaskKind.NONE and not problem.switches()
    narrow = max(problem.dim, problem.value_dim) <= 96 and is_plain
    return {
        "consumers": 2 if problem.is_additive or _is_crowded(problem) else 3,
        "key_slots": 4,
        "tensor_sums": 0,
        "take_turns": 0,
        "head_dim": 96 if narrow else 128,
    }


def _wide_tiling(problem: Problem) -> dict[str, int | str]:
    """As many slots as fit beside the queries. Values wider than 128 cost a consumer."""
    has_three = problem.value_head_dim == 128 and not (problem.is_additive or _is_crowded(problem))
    key_slots, value_slots = (3, 2) if problem.head_dim == 256 else (4, 3)
    return {
        "consumers": 3 if has_three else 2,
        "key_slots": key_slots,
        "value_slots": value_slots,
        "tensor_sums": 0,
        "take_turns": int(not has_three),
    }


def _is_crowded(problem: Problem) -> bool:
    """Whether its features together need the registers of one consumer."""
    is_long, has_key_mask = bool(long_sums(problem)), problem.mask == MaskKind.KEYS
    if problem.is_wide:
        return is_long or problem.dropout or problem.capped
    return (
        problem.head_dim == 128
        and has_key_mask
        and (problem.dropout or (is_long and problem.causal))
    )


def long_sums(problem: Problem) -> dict[str, int | str]:
    """Tensor cores round a running sum toward zero, which shows from some 10,000 terms on."""
    keys = min(problem.keys, problem.longest or problem.keys)
    return {"flush_tiles": 128} if keys > 16384 else {}

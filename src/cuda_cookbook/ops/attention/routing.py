"""Where `cc.attention` leaves a call to one of SDPA's backends, as `benchmarks/shapes.py` finds."""

from math import ceil

from cuda_cookbook.core.cards import Card
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.ops.attention.variants import decodes

FEW_ROWS = "PyTorch's flash backend is faster for few rows against many keys"
TINY_SEQUENCES = "PyTorch's efficient backend is faster for many tiny sequences under a mask"


def slower(problem: Problem, card: Card) -> str | None:
    if decodes(problem, card):
        return None
    queries, keys, mask = problem.queries, problem.keys, problem.mask
    # The prefill kernel's blocks own whole query rows, whereas PyTorch also splits the keys.
    if not (mask or problem.value_dim) and keys > 1024 and _splitting_keys_pays(problem):
        return FEW_ROWS
    if mask == MaskKind.GENERAL and problem.head_dim == 64:
        is_ungrouped = problem.heads == problem.kv_heads
        if max(queries, keys) <= 32 and problem.batch * problem.heads >= 4096 and is_ungrouped:
            return TINY_SEQUENCES  # which fill a sixteenth of our tile, or less
    return None


def _splitting_keys_pays(problem: Problem) -> bool:
    """By estimates in µs, fitted on an H100. However few the rows, one block walks all the keys."""
    batch, heads, kv_heads, queries, keys, dim = problem[:6]
    if problem.causal and queries != keys:  # which the flash backend aligns the other way
        return False
    scores = batch * heads * ceil(queries / 64) * 64 * keys
    arithmetic_us = scores * (
        0.7e-6 if dim <= 32 else 1e-6 if dim <= 64 else 1.3e-6 * problem.head_dim / 128
    )
    memory_us = batch * kv_heads * keys * dim * 4 / 2.6e6
    # Flash's backward pass is the slower one, by this much.
    backward_us = problem.training * (arithmetic_us + batch * heads * keys * 4e-4 + queries * 0.015)
    return 10 + max(arithmetic_us, memory_us) + backward_us < 1 + 0.009 * keys

"""How the backward kernel's work is shared out. An item is one tile of keys; a step, of queries."""

from dataclasses import dataclass
from math import ceil

from cuda_cookbook.ops.attention.problem import Problem

_KEY_TILE = 128

# The heads in flight should fit this much of the L2 cache.
_BAND_BYTES = 16 << 20

# An item reaches a tile of queries some steps after its neighbour, and more of them for each head
# that it holds. With more columns than this in its heads, L2 has dropped the tile by then.
_COLUMNS_IN_L2 = 256

# What an item costs beyond its steps, and what adding up its share of dK and dV costs, in steps.
_ITEM_STEPS = 1
_SHARE_STEPS = 2


@dataclass(frozen=True)
class Schedule:
    # Into how many items the query heads that share a tile of keys are cut.
    shares: int
    # How many heads of dK and dV are worked on together.
    heads_per_band: int


def schedule_for(
    problem: Problem, multiprocessors: int, *, window: int | None = None, heads_apart: bool = False
) -> Schedule:
    """`window` is the most queries that see one key, if a window limits them."""
    group = problem.heads // problem.kv_heads
    divisors = [group] if heads_apart else [n for n in range(1, group + 1) if group % n == 0]
    shares = min(
        divisors, key=lambda shares: _steps_to_finish(problem, shares, multiprocessors, window)
    )
    return Schedule(shares, _heads_per_band(problem, shares))


def workspace_words(problem: Problem, packed_sequences: int) -> int:
    """For each query tile: its sums of dQ, three terms a row, four words more, and its counts."""
    rows = _query_tile(problem)
    tiles = problem.batch * problem.heads * (ceil(problem.queries / rows) + packed_sequences)
    tickets_and_alignment = 12
    return tiles * (rows * (problem.head_dim + 3) + 4 + 4) + tickets_and_alignment


def _query_tile(problem: Problem) -> int:
    return 128 if problem.head_dim == 64 else 64


def _length(problem: Problem) -> int:
    return min(problem.queries, problem.longest or problem.queries)


def _steps_to_finish(
    problem: Problem, shares: int, multiprocessors: int, window: int | None
) -> float:
    """An estimate. Few key heads make few, long items, which can leave most of the GPU idle."""
    heads = problem.kv_heads * shares
    items = problem.batch * heads * ceil(problem.keys / _KEY_TILE)
    queries = min(_length(problem), (window or problem.queries) + _KEY_TILE)
    longest = problem.heads // heads * ceil(queries / _query_tile(problem))
    overhead = _ITEM_STEPS + (_SHARE_STEPS if shares > 1 else 0)
    is_band = problem.windowed and queries < _length(problem)
    is_uneven = problem.causal or problem.has_tile_map or (problem.windowed and not is_band)
    steps = float((longest + overhead) * ceil(items / multiprocessors))
    if is_uneven:  # the short items fill the gaps
        steps = max(longest + overhead, (longest / 2 + overhead) * items / multiprocessors)
    if problem.heads // heads * problem.head_dim <= _COLUMNS_IN_L2:
        return steps
    # Under a band every item is that far from its neighbour. Under a diagonal only some are.
    is_long = not problem.packed and problem.queries > 1024
    return steps * (
        1.6 if is_band or problem.has_tile_map else 1.15 if is_uneven and is_long else 1
    )


def _heads_per_band(problem: Problem, shares: int) -> int:
    """As many as fit, in bands of equal size."""
    bytes_per_element = 2 + 2 + 4  # Q, dO and the sum of dQ
    heads = problem.batch * problem.kv_heads * shares
    # The last band must have enough items to even out the blocks' loads. Sorted sequences do that
    # anyway; otherwise it matters more than that a group's heads all fit.
    query_heads = problem.heads // (problem.kv_heads * shares) if problem.packed else 1
    head_bytes = query_heads * _length(problem) * problem.head_dim * bytes_per_element
    bands = ceil(heads / max(1, _BAND_BYTES // head_bytes))
    return ceil(heads / bands)

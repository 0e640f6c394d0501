"""How many 4-byte words of scratch memory the kernels' planning takes, at most."""

from math import ceil

from torch import Tensor

from cuda_cookbook.ops.attention.problem import Problem

# csrc/attention/packing.cuh adds these for the rows outside every sequence.
ADDED_SEQUENCES = 4
_ROOM_TO_ALIGN = 16


def sequences_of(offsets: Tensor | None) -> int:
    return 0 if offsets is None else offsets.size(0) - 1 + ADDED_SEQUENCES


def mask_slices(problem: Problem, mask: Tensor) -> int:
    """The matrices of the mask that differ."""
    return (problem.batch if mask.stride(0) else 1) * (problem.heads if mask.stride(1) else 1)


def planning_words(problem: Problem, mask: Tensor | None, offsets: Tensor | None) -> int:
    if mask is not None and problem.has_tile_map:
        query_tiles, key_tiles = 2 * ceil(problem.queries / 128), 2 * ceil(problem.keys / 128)
        # A tile has 128 words of bits. Its kinds, and its place in a list, take less than 4 more.
        return mask_slices(problem, mask) * query_tiles * key_tiles * (128 + 4) + _ROOM_TO_ALIGN
    if offsets is None:
        return 0
    # Six words for a sequence, two for a part, and one for a tile of queries.
    sequences, tiles = sequences_of(offsets), max(problem.queries, problem.keys) // 64
    return 6 * sequences + 3 * (sequences + tiles) + 2 * _ROOM_TO_ALIGN

"""Where `cc.matmul` keeps a product, and where it leaves one to cuBLAS.

cuBLAS has a tile for every shape and we have a few, so ours are kept only in the regions where
`benchmarks/shapes.py` finds them level or ahead.
"""

from math import ceil

from cuda_cookbook.core.cards import Card
from cuda_cookbook.ops.matmul.variants import (
    FITTED_TILES,
    OVERLAPPED_LAUNCH,
    Problem,
    choose,
    stored_transposed,
)

# The least share of the card that the tiles must keep busy, over all their turns.
_LEAST_FILL = 0.88


def slower(problem: Problem, card: Card) -> str | None:
    if problem.precision == "tf32":
        return "PyTorch is faster in TF32"
    if problem.is_symbolic:
        return "the sizes are dynamic, and PyTorch is faster for many of them"
    return None if _keeps_up(problem, card) else "PyTorch is faster for this shape or layout"


def _keeps_up(problem: Problem, card: Card) -> bool:
    m, n, k = problem[:3]
    variant, is_half = choose(problem, card), problem.precision != "fp32"
    layout = (problem.a_transposed, problem.b_transposed)
    copies = not problem.is_aligned or stored_transposed(variant, problem) != layout
    if 0 in (m, n, k):
        return True
    if variant.config.get("split_k"):  # its small tiles read each operand many times over
        if is_half:
            is_sliver = problem.a_transposed and m < 64
            is_square = max(m, n) <= 512 and n >= min(m, 128)
            return problem.is_on_lines and is_square and not (copies or is_sliver)
        return not copies and m * n <= 256**2 and min(m, n) >= 32
    if variant is FITTED_TILES:  # with no multicast they are bound by the L2, so only short ones
        return not copies and m * n * k <= 1024**3 and m * k + k * n + m * n <= 3 * 1024**2
    side, at_once = (
        (256, card.sm_count // 2) if variant is OVERLAPPED_LAUNCH else (128, 2 * card.sm_count)
    )
    turns = ceil(ceil(m / side) * ceil(n / side) / at_once)
    if m * n < _LEAST_FILL * turns * at_once * side**2:
        return False
    if is_half and (k % 8 or n % 8):  # cuBLAS has no fast kernel for these, so padding pays
        return min(m, n, k) >= 1024
    if copies:
        return min(m, n, k) >= 4096 and not is_half
    return k >= 256 and (problem.is_on_lines or not is_half)

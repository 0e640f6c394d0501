"""The most that a card can do, by its maker's data sheet, and the least time that this allows."""

from cuda_cookbook.core.cards import peaks_of
from cuda_cookbook.results.receipts.bench import Ceilings

# A measured ceiling is what a library reached, which an honest kernel may beat.
MEASURED_HEADROOM = 2.0
# A GeForce card boosts past its data sheet, and doubles its rate when it sums in fp16.
GEFORCE_HEADROOM = 2.5


def maker_ceilings(gpu: str | None, precision: str) -> Ceilings | None:
    card = peaks_of(gpu)
    if card is None or precision not in card.tflop_per_s:
        return None
    gflop_per_s = card.tflop_per_s[precision] * 1e3
    return Ceilings(origin="maker", gflop_per_s=gflop_per_s, gb_per_s=card.gb_per_s)


def roofline_us(ceilings: Ceilings, flops: float, bytes_moved: float) -> float:
    """The time at the ceiling that binds: arithmetic or memory."""
    return max(flops / ceilings.gflop_per_s, bytes_moved / ceilings.gb_per_s) / 1e3


def floor_us(
    ceilings: Ceilings, flops: float, bytes_moved: float, *, l2_bytes: int, gpu: str
) -> float:
    """No honest call is faster. Bytes that fit the L2 may never reach memory."""
    if ceilings.origin == "measured":
        flops, bytes_moved = flops / MEASURED_HEADROOM, bytes_moved / MEASURED_HEADROOM
    if "GeForce" in gpu:
        flops /= GEFORCE_HEADROOM
    return roofline_us(ceilings, flops, max(0.0, bytes_moved - l2_bytes))

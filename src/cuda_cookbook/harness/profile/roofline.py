"""Places a measured call on the roofline."""

from cuda_cookbook.results.receipts.bench import Ceilings
from cuda_cookbook.results.receipts.profile import RooflinePoint


def place(
    flops: float, dram_bytes: float, duration_us: float, ceilings: Ceilings | None
) -> RooflinePoint | None:
    """None for a call with no arithmetic, such as a copy, which has no place on it."""
    if ceilings is None or min(flops, dram_bytes, duration_us) <= 0:
        return None
    intensity = flops / dram_bytes
    gflop_per_s = flops / duration_us / 1e3
    memory_roof = intensity * ceilings.gb_per_s
    return RooflinePoint(
        flop_per_byte=intensity,
        gflop_per_s=gflop_per_s,
        roof="memory" if memory_roof < ceilings.gflop_per_s else "compute",
        share_of_roof=gflop_per_s / min(memory_roof, ceilings.gflop_per_s),
    )

"""The most that a card can do, by its maker's data sheet, and the least time that this allows."""

from collections.abc import Mapping
from dataclasses import dataclass

from cuda_cookbook.results.receipts.bench import Ceilings


@dataclass(frozen=True)
class Card:
    gb_per_s: float
    tflop_per_s: Mapping[str, float]  # dense: the data sheets' sparse figures are twice these


def _card(gb_per_s: float, *, fp32: float, tf32: float, half: float) -> Card:
    return Card(gb_per_s, {"fp32": fp32, "tf32": tf32, "fp16": half, "bf16": half})


# By the whole name that the driver reports, since PCIe, laptop and MIG versions have other limits.
CARDS = {
    "NVIDIA L4": _card(300, fp32=30.3, tf32=60, half=121),
    "NVIDIA GeForce RTX 4060": _card(272, fp32=15.1, tf32=15.1, half=30.2),  # sums in fp32
    "NVIDIA A100-SXM4-40GB": _card(1555, fp32=19.5, tf32=156, half=312),
    "NVIDIA A100-PCIE-40GB": _card(1555, fp32=19.5, tf32=156, half=312),
    "NVIDIA A100-SXM4-80GB": _card(2039, fp32=19.5, tf32=156, half=312),
    "NVIDIA A100 80GB PCIe": _card(1935, fp32=19.5, tf32=156, half=312),
    "NVIDIA H100 PCIe": _card(2000, fp32=51, tf32=378, half=756),
    "NVIDIA H100 80GB HBM3": _card(3350, fp32=67, tf32=494.5, half=989),
    "NVIDIA H200": _card(4800, fp32=67, tf32=494.5, half=989),
}

# A measured ceiling is what a library reached, which an honest kernel may beat.
MEASURED_HEADROOM = 2.0
# A GeForce card boosts past its data sheet, and doubles its rate when it sums in fp16.
GEFORCE_HEADROOM = 2.5


def maker_ceilings(gpu: str | None, precision: str) -> Ceilings | None:
    card = CARDS.get(gpu or "")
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

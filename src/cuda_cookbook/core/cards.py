"""The table of cards: all that differs from one GPU architecture to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Capability = tuple[int, int]
# Families of arithmetic instructions: plain FMA, then each generation of the tensor cores'.
Instructions = Literal["fma", "mma.sync", "wgmma", "tcgen05"]

OLDEST_CAPABILITY: Capability = (8, 0)
# Stands in where there is no card to ask. Every variant builds for it.
DEFAULT_CAPABILITY: Capability = (9, 0)


@dataclass(frozen=True)
class Peaks:
    """One model's limits by its maker's data sheet, whose sparse rates are twice these."""

    gb_per_s: float
    tflop_per_s: Mapping[str, float]


@dataclass(frozen=True)
class Architecture:
    name: str
    # For `-gencode`. An "a" adds instructions that no later card will have.
    target: str
    instructions: tuple[Instructions, ...]  # the fastest comes last
    shared_kib: int  # the most that one block can have
    measured: bool = False  # whether a kernel of ours has been timed there
    has_dram_counters: bool = True  # ncu has none for a GPU that shares the CPU's memory
    tensor_counter_suffix: str = ""  # where ncu has deprecated the plain counter
    # By the whole name that the driver reports, since PCIe, laptop and MIG versions differ.
    models: Mapping[str, Peaks] = field(default_factory=dict)


def _peaks(gb_per_s: float, *, fp32: float, tf32: float, half: float) -> Peaks:
    return Peaks(gb_per_s, {"fp32": fp32, "tf32": tf32, "fp16": half, "bf16": half})


PORTABLE: tuple[Instructions, ...] = ("fma", "mma.sync")

ARCHITECTURES: dict[Capability, Architecture] = {
    (8, 0): Architecture(
        "Ampere (A100)",
        "sm_80",
        PORTABLE,
        163,
        models={
            "NVIDIA A100-SXM4-40GB": _peaks(1555, fp32=19.5, tf32=156, half=312),
            "NVIDIA A100-PCIE-40GB": _peaks(1555, fp32=19.5, tf32=156, half=312),
            "NVIDIA A100-SXM4-80GB": _peaks(2039, fp32=19.5, tf32=156, half=312),
            "NVIDIA A100 80GB PCIe": _peaks(1935, fp32=19.5, tf32=156, half=312),
        },
    ),
    (8, 6): Architecture("Ampere (RTX 30)", "sm_86", PORTABLE, 99),
    (8, 7): Architecture("Ampere (Jetson Orin)", "sm_87", PORTABLE, 163, has_dram_counters=False),
    (8, 9): Architecture(
        "Ada (L4, RTX 40)",
        "sm_89",
        PORTABLE,
        99,
        tensor_counter_suffix="_v2",
        models={
            "NVIDIA L4": _peaks(300, fp32=30.3, tf32=60, half=121),
            "NVIDIA GeForce RTX 4060": _peaks(272, fp32=15.1, tf32=15.1, half=30.2),  # fp32 sums
        },
    ),
    (9, 0): Architecture(
        "Hopper (H100, H200)",
        "sm_90a",
        (*PORTABLE, "wgmma"),
        227,
        measured=True,
        models={
            "NVIDIA H100 PCIe": _peaks(2000, fp32=51, tf32=378, half=756),
            "NVIDIA H100 80GB HBM3": _peaks(3350, fp32=67, tf32=494.5, half=989),
            "NVIDIA H200": _peaks(4800, fp32=67, tf32=494.5, half=989),
        },
    ),
    (10, 0): Architecture("Blackwell (B200)", "sm_100", (*PORTABLE, "tcgen05"), 227),
    (10, 3): Architecture("Blackwell (B300)", "sm_103", (*PORTABLE, "tcgen05"), 227),
    (11, 0): Architecture(
        "Blackwell (Jetson Thor)", "sm_110", (*PORTABLE, "tcgen05"), 227, has_dram_counters=False
    ),
    (12, 0): Architecture("Blackwell (RTX 50)", "sm_120", PORTABLE, 99),
    (12, 1): Architecture("Blackwell (DGX Spark)", "sm_121", PORTABLE, 99, has_dram_counters=False),
}


_NEWEST = max(ARCHITECTURES)


@dataclass(frozen=True)
class Card:
    """A GPU, as an op sees it when it chooses a kernel."""

    capability: Capability
    sm_count: int
    instructions: tuple[Instructions, ...]

    @classmethod
    def of(cls, capability: Capability, sm_count: int = 132, *, portable: bool = False) -> "Card":
        """The default count is an H100's, for building ahead. `portable` hides newer families."""
        has = architecture(capability).instructions
        return cls(capability, sm_count, has[: len(PORTABLE)] if portable else has)

    def outclasses(self, instructions: Instructions) -> bool:
        """Whether a kernel on these tensor cores leaves faster ones idle, which a library uses."""
        is_future = self.capability > _NEWEST
        return instructions != "fma" and (is_future or instructions != self.instructions[-1])


def architecture(capability: Capability) -> Architecture:
    """A card that the table lacks is taken to run what every card since Ampere runs."""
    if known := ARCHITECTURES.get(capability):
        return known
    target = "sm_{}{}".format(*capability)
    return Architecture(target, target, PORTABLE if capability >= OLDEST_CAPABILITY else (), 99)


def peaks_of(gpu: str | None) -> Peaks | None:
    found = (known.models.get(gpu or "") for known in ARCHITECTURES.values())
    return next(filter(None, found), None)


def targets_with(instructions: Instructions) -> str:
    """Such as "sm_90a", or "sm_80+" for what every card has."""
    targets = [
        known.target for known in ARCHITECTURES.values() if instructions in known.instructions
    ]
    return f"{targets[0]}+" if instructions in PORTABLE else ", ".join(targets)

"""What each limit means, and what to try against it."""

from dataclasses import dataclass

from cuda_cookbook.core.variant import CatalogueEntry
from cuda_cookbook.results.receipts.profile import Limit


@dataclass(frozen=True)
class Advice:
    summary: str
    remedy: str
    catalogue: CatalogueEntry | None = None


ADVICE: dict[Limit, Advice] = {
    "launch": Advice(
        "The kernels are so short that launching them is the cost.",
        "Do more in each launch, fuse the small ones, or replay them from a CUDA graph.",
    ),
    "small-grid": Advice(
        "The grid is too small to fill the card.",
        "Split the work into more blocks.",
        "occupancy",
    ),
    "extra-traffic": Advice(
        "DRAM moves far more bytes than the inputs and outputs hold.",
        "Keep intermediate results and reused tiles on the chip: fuse the kernels, or tile them.",
    ),
    "uncoalesced": Advice(
        "Global accesses are not coalesced: most of each sector is moved for nothing.",
        "Let neighbouring threads touch neighbouring addresses, through shared memory if need be.",
    ),
    "dram": Advice(
        "DRAM bandwidth is the limit.",
        "Only fewer bytes can help: fuse with a neighbouring operation, or use a narrower type.",
    ),
    "spills": Advice(
        "Values that do not fit in registers go through local memory.",
        "Unroll the loops that index a per-thread array, or give each thread more registers.",
        "unrolling",
    ),
    "scalar-math": Advice(
        "The products run on scalar units while the tensor cores are idle.",
        "Use mma.sync, which also needs far fewer operand loads for each FLOP.",
        "tensor-cores",
    ),
    "bank-conflicts": Advice(
        "Bank conflicts serialise the accesses to shared memory.",
        "Pad each row of the tile, or swizzle its columns.",
        "bank-conflicts",
    ),
    "tensor-cores": Advice(
        "The tensor cores are the limit.",
        "Little is left but a faster instruction (wgmma on Hopper) or a narrower type.",
    ),
    "arithmetic": Advice(
        "The scalar arithmetic pipes are the limit.",
        "Little is left at this precision; the tensor cores need TF32 or a narrower type.",
    ),
    "shared-memory": Advice(
        "Fetching operands from shared memory is the limit.",
        "Reuse each loaded value more, with a larger tile in registers, or load wider.",
    ),
    "cache": Advice(
        "The caches serve the same data again and again, and are the limit.",
        "Load each tile once into shared memory or registers, and reuse it there.",
    ),
    "instructions": Advice(
        "The schedulers are busy: the number of instructions is the limit.",
        "Remove address arithmetic and loop control by unrolling, and move more bytes at a time.",
        "unrolling",
    ),
    "memory-latency": Advice(
        "Warps wait for global loads, with too few of them in flight.",
        "Put more in flight: wider loads, unrolled loops, or fetching tiles ahead (cp.async, TMA).",
        "cp-async",
    ),
    "occupancy": Advice(
        "Too few warps are resident to hide each other's latency.",
        "Fit more blocks on an SM: cap the registers with __launch_bounds__, or shrink the tiles.",
        "occupancy",
    ),
    "synchronisation": Advice(
        "Warps wait for each other at barriers.",
        "Use more stages or fewer barriers, or give the loads to a warp of their own.",
    ),
    "overlap": Advice(
        "The tensor cores wait while the same warps do other work.",
        "Overlap the products with that work, across warps or tiles, and shorten it.",
    ),
    "unknown": Advice(
        "No single limit stands out in these counters.",
        "Look at the lines that stall most, with --source.",
    ),
}

"""The ladder of `matmul`, and which rung a problem gets."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Config, Variant

FP32_STEP, FP16_STEP = ("fp32-2048",), ("fp16-4096",)
FP32_DEEP, FP16_DEEP = ("fp32-deep",), ("fp16-deep",)

NAIVE = Variant(
    "naive",
    "one thread computes one element",
    "matmul/fp32/naive.cu",
    config={"coalesced": 0},
    timed_on=FP32_STEP,
)
COALESCED = NAIVE.switch("coalesced", "a warp reads adjacent addresses", coalesced=1)
SHARED_TILES = Variant(
    "shared-tiles",
    "a block reuses tiles from shared memory",
    "matmul/fp32/shared_tiles.cu",
    parent=COALESCED.name,
    timed_on=FP32_STEP,
)
REGISTER_TILES = Variant(
    "register-tiles",
    "a thread keeps 64 sums in registers",
    "matmul/fp32/register_tiles.cu",
    parent=SHARED_TILES.name,
    timed_on=FP32_STEP,
)
VECTOR_LOADS = Variant(
    "vector-loads",
    "16 bytes a load",
    "matmul/fp32/vector_loads.cu",
    parent=REGISTER_TILES.name,
    config={
        "tile_m": 128,
        "tile_n": 128,
        "tile_k": 8,
        "thread_m": 8,
        "thread_n": 8,
        "warp_tiles": 0,
    },
    timed_on=FP32_STEP,
)
WARP_TILES = replace(
    VECTOR_LOADS.switch("warp-tiles", "a warp owns a compact rectangle", warp_tiles=1),
    catalogue="bank-conflicts",
)
DOUBLE_BUFFERING = Variant(
    "double-buffering",
    "the next tiles load while these are multiplied",
    "matmul/fp32/double_buffering.cu",
    parent=WARP_TILES.name,
    config=WARP_TILES.config,
    timed_on=FP32_STEP,
)
WIDE_THREADS = replace(
    DOUBLE_BUFFERING.switch("wide-threads", "128 sums a thread, for fewer reads", thread_m=16),
    timed_on=(*FP32_STEP, "fp32-4096", "tf32-4096", *FP32_DEEP),
    shipped=True,
)
MMA_SYNC = Variant(
    "mma-sync",
    "tensor cores, in TF32, fp16 or bf16",
    "matmul/mma/mma_sync.cu",
    parent=WIDE_THREADS.name,
    # 96 KB of shared memory: the most that fits a block on an L4.
    config={"tile_m": 128, "tile_n": 128, "stages": 3},
    needs="mma.sync",
    catalogue="tensor-cores",
    timed_on=(*FP16_STEP, "bf16-4096", "tf32-4096", *FP16_DEEP),
    shipped=True,
)
WGMMA = Variant(
    "wgmma",
    "TMA copies, and wgmma straight from shared memory",
    "matmul/hopper/wgmma.cu",
    parent=MMA_SYNC.name,
    # The largest tile whose sums fit two warpgroups' registers, and as many stages as then fit.
    config={"tile_m": 128, "tile_n": 256, "stages": 4},
    needs="wgmma",
    timed_on=FP16_STEP,
    tuned=True,
)
SPECIALISED = replace(
    WGMMA.switch(
        "specialised",
        "one warp copies while the others multiply",
        persistent=0,
        band=1,
        tma_stores=0,
        cluster_m=1,
        cluster_n=1,
        deferred_stores=0,
        alternating_k=0,
        overlapped_launch=0,
    ),
    source="matmul/hopper/specialised.cu",
)
PERSISTENT = SPECIALISED.switch("persistent", "one block an SM takes many tiles", persistent=1)
TILE_ORDER = PERSISTENT.switch("tile-order", "tiles that run together share the L2", band=16)
TMA_STORES = TILE_ORDER.switch("tma-stores", "the TMA writes the result", tma_stores=1)
MULTICAST = TMA_STORES.switch("multicast", "two blocks share each read of B", cluster_m=2)
DEFERRED_STORES = MULTICAST.switch(
    "deferred-stores", "a tile is stored during the next one", deferred_stores=1
)
ALTERNATING_K = DEFERRED_STORES.switch(
    "alternating-k", "a tile starts with what is still in the L2", alternating_k=1
)
OVERLAPPED_LAUNCH = replace(
    ALTERNATING_K.switch(
        "overlapped-launch",
        "start while the previous kernel ends",
        overlapped_launch=1,
    ),
    timed_on=("half",),
    shipped=True,
)
FITTED_TILES = replace(
    OVERLAPPED_LAUNCH,
    name="fitted-tiles",
    idea="a smaller tile where the large one would leave SMs idle",
    parent=OVERLAPPED_LAUNCH.name,
    # The tile and its stages come from `config_for`.
    config={
        **{
            key: value for key, value in OVERLAPPED_LAUNCH.config.items() if key not in WGMMA.config
        },
        "cluster_m": 1,
    },
    timed_on=("fp16-1024", "fp16-3072", *FP16_DEEP),
)
WGMMA_TF32 = replace(
    OVERLAPPED_LAUNCH.switch(
        "wgmma-tf32",
        "the Hopper kernel in TF32, on a transposed copy of B",
        tma_stores=0,
        deferred_stores=0,
        a_transposed=0,
        b_transposed=1,
        element="fp32",
    ),
    parent=MMA_SYNC.name,
    timed_on=("tf32-4096",),
)

_SPLIT_IDEA = "blocks share a long sum, where a small result would leave SMs idle"
SPLIT_K_FP32 = replace(
    WIDE_THREADS.switch("split-k-fp32", _SPLIT_IDEA, split_k=1, tile_m=64, tile_n=64, thread_m=8),
    timed_on=FP32_DEEP,
)
SPLIT_K_MMA = replace(MMA_SYNC.switch("split-k-mma", _SPLIT_IDEA, split_k=1), timed_on=FP16_DEEP)
SPLIT_K = replace(
    FITTED_TILES.switch("split-k", _SPLIT_IDEA, split_k=1, tile_m=64, tile_n=128, stages=8),
    timed_on=FP16_DEEP,
)

FP32_RUNGS = (
    NAIVE,
    COALESCED,
    SHARED_TILES,
    REGISTER_TILES,
    VECTOR_LOADS,
    WARP_TILES,
    DOUBLE_BUFFERING,
    WIDE_THREADS,
    SPLIT_K_FP32,
)
HOPPER_RUNGS = (
    WGMMA,
    SPECIALISED,
    PERSISTENT,
    TILE_ORDER,
    TMA_STORES,
    MULTICAST,
    DEFERRED_STORES,
    ALTERNATING_K,
    OVERLAPPED_LAUNCH,
    FITTED_TILES,
    SPLIT_K,
    WGMMA_TF32,
)
VARIANTS = (*FP32_RUNGS, MMA_SYNC, SPLIT_K_MMA, *HOPPER_RUNGS)


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    stages: int  # as many as fit in shared memory
    # Smaller tiles move more data for each product, which slows a busy SM by about this factor.
    cost: float

    def busy_time(self, rows: int, columns: int, sm_count: int) -> float:
        """In proportion to the time that the busiest SM takes."""
        turns = ceil(ceil(rows / self.m) * ceil(columns / self.n) / sm_count)
        return turns * self.m * self.n * self.cost


SMALLER_TILES = (Tile(128, 192, 5, 1.04), Tile(128, 128, 6, 1.12), Tile(64, 128, 8, 1.5))
CLUSTER_TILE = Tile(256, 256, 4, 0.5)  # two SMs share it


class Problem(NamedTuple):
    m: int
    n: int
    k: int
    precision: str  # "fp32", "tf32", "fp16" or "bf16"
    # Whether the operand lies column by column in memory.
    a_transposed: bool = False
    b_transposed: bool = False
    is_aligned: bool = True  # no operand has to be padded or moved to start its rows on 16 bytes
    is_on_lines: bool = True  # and all rows lie a whole number of cache lines apart
    is_symbolic: bool = False  # it is being compiled for any size


@lru_cache(maxsize=1024)
def best_smaller_tile(rows: int, columns: int, sm_count: int) -> Tile:
    return min(SMALLER_TILES, key=lambda tile: tile.busy_time(rows, columns, sm_count))


def splits(variant: Variant, problem: Problem, sm_count: int) -> int:
    """Into how many runs a split-K rung cuts the sum: enough to fill the card, none too short."""
    tile_m, tile_n = int(variant.config["tile_m"]), int(variant.config["tile_n"])
    tiles = ceil(problem.m / tile_m) * ceil(problem.n / tile_n)
    blocks = sm_count * {"wgmma": 1, "mma.sync": 2, "fma": 4}[variant.needs]  # that run at once
    shortest_run = 32 if variant.needs == "fma" else 256
    return max(1, min(blocks // max(tiles, 1), problem.k // shortest_run))


def choose(problem: Problem, card: Card) -> Variant:
    split = SPLIT_K_FP32 if problem.precision == "fp32" else SPLIT_K_MMA
    if problem.precision in ("fp16", "bf16") and SPLIT_K.needs in card.instructions:
        split = SPLIT_K
    # Adding the runs up is one more launch, which a short sum does not repay.
    if splits(split, problem, card.sm_count) >= (2 if problem.k >= 4096 else 4):
        return split
    if problem.precision == "fp32":
        return WIDE_THREADS
    if WGMMA.needs not in card.instructions:
        return MMA_SYNC
    if problem.precision == "tf32":
        return WGMMA_TF32
    m, n, sm_count = problem.m, problem.n, card.sm_count
    smaller = best_smaller_tile(m, n, sm_count).busy_time(m, n, sm_count)
    large = CLUSTER_TILE.busy_time(m, n, sm_count // 2)
    return FITTED_TILES if smaller < large else OVERLAPPED_LAUNCH


def stored_transposed(variant: Variant, problem: Problem) -> tuple[bool, bool]:
    """How the kernel reads A and B. It gets a copy of an operand that lies the other way round."""
    if variant.name in (OVERLAPPED_LAUNCH.name, FITTED_TILES.name, SPLIT_K.name):
        return problem.a_transposed, problem.b_transposed
    return False, bool(variant.config.get("b_transposed"))


def config_for(variant: Variant, problem: Problem, card: Card) -> Config:
    precision = problem.precision
    is_half = precision in ("fp16", "bf16")
    config: dict[str, int | str] = {}
    if variant.name == WGMMA_TF32.name:
        takes = precision == "tf32"
    elif variant.needs == "wgmma":
        a, b = stored_transposed(variant, problem)
        takes, config = is_half, {"element": precision, "a_transposed": a, "b_transposed": b}
    elif variant.needs == "mma.sync":
        takes, config = precision != "fp32", {"element": precision if is_half else "fp32"}
    else:
        takes = not is_half
    if not takes:
        raise UnsupportedError(f"{variant.name} does not multiply in {precision}")
    if variant.name == FITTED_TILES.name:
        tile = best_smaller_tile(problem.m, problem.n, card.sm_count)
        config |= {"tile_m": tile.m, "tile_n": tile.n, "stages": tile.stages}
    return config

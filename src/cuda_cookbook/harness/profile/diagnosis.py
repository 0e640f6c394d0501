"""Names what limits a call, from its counters and its FLOP and byte counts alone.

The rules are tried in order. Waste comes first, since a unit that is busy with needless work is
no real limit; then a unit near its peak; then, where nothing is busy, what the warps wait for.
A rule whose counters are missing does not fire.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from cuda_cookbook.results.limits import ADVICE
from cuda_cookbook.results.metrics import STALLS, show_metric, top_stall
from cuda_cookbook.results.receipts.profile import Diagnosis, Limit, Metrics

SHORT_KERNEL_US = 4  # about twice an empty kernel, as the profiler times it
SATURATED_PERCENT = 78
BUSY_PERCENT = 50
WELL_FED_PERCENT = 45  # of the tensor cores' peak
IDLE_PERCENT = 3  # the tensor pipe also does a little scalar half-precision work
SECTOR_BYTES = 32
COALESCED_SECTORS = 4  # for 32 floats
CONFLICT_SHARE = 1 / 3  # a two-way conflict on every access makes it a half
EXTRA_TRAFFIC = 3  # times the bytes of the inputs and outputs
MATRIX_FLOP_PER_BYTE = 32  # elementwise work and reductions stay well below this
TENSOR_CORE_PRECISIONS = ("fp16", "bf16", "tf32")
GLOBAL_STALLS = ("long_scoreboard", "lg_throttle")
BARRIER_STALLS = ("barrier", "membar")
DOMINANT_STALL_PERCENT = 16
LOW_OCCUPANCY_PERCENT = 15


@dataclass(frozen=True)
class Call:
    kernels: Sequence[Metrics]
    flops: float
    bytes: float  # of the inputs and outputs
    precision: str | None

    @property
    def longest(self) -> Metrics:
        return max(self.kernels, key=lambda kernel: kernel.duration_us or 0)

    @property
    def duration_us(self) -> float:
        return sum(kernel.duration_us or 0 for kernel in self.kernels)

    @property
    def dram_bytes(self) -> float:
        return sum(kernel.dram_bytes or 0 for kernel in self.kernels)


Finding = tuple[Limit, str]  # and its evidence


def diagnose(call: Call) -> Diagnosis:
    kernel = call.longest
    findings = (rule(call, kernel) for rule in RULES)
    limit, reason = next(filter(None, findings), ("unknown", "No rule applies to its counters."))
    evidence = [reason]
    if stall := top_stall(kernel):
        share = kernel.stalls[stall]
        evidence.append(f"The top stall is {stall} ({share:.0f}%): waiting for {STALLS[stall]}.")
    if limit != "extra-traffic" and (traffic := _traffic(call)):
        evidence.append(f"Besides: {traffic}")
    advice = ADVICE[limit]
    return Diagnosis(
        limit=limit,
        summary=advice.summary,
        evidence=tuple(evidence),
        remedy=advice.remedy,
        catalogue=advice.catalogue,
        top_stall=stall,
    )


def _too_small(call: Call, kernel: Metrics) -> Finding | None:
    if kernel.duration_us is not None and kernel.duration_us <= SHORT_KERNEL_US:
        return "launch", f"No launch takes more than {kernel.duration_us:.1f} µs."
    if kernel.blocks and _above(kernel.multiprocessors, 2 * kernel.blocks):
        return "small-grid", f"{kernel.blocks:.0f} blocks run on {kernel.multiprocessors:.0f} SMs."
    return None


def _uncoalesced(call: Call, kernel: Metrics) -> Finding | None:
    if top_stall(kernel) not in (*GLOBAL_STALLS, "mio_throttle", "drain"):
        return None
    for access, used, sectors in (
        ("load", kernel.load_bytes_per_sector, kernel.load_sectors_per_request),
        ("store", kernel.store_bytes_per_sector, kernel.store_sectors_per_request),
    ):
        # A broadcast also uses little of its sector, but touches only one.
        if used and round(used) <= SECTOR_BYTES / 2 and _above(sectors, COALESCED_SECTORS):
            touched = f"A warp's {access} touches {sectors:.1f} sectors"
            return (
                "uncoalesced",
                f"{touched}, and uses {used:.1f} of each one's {SECTOR_BYTES} bytes.",
            )
    return None


def _extra_traffic(call: Call, kernel: Metrics) -> Finding | None:
    traffic = _traffic(call)
    if traffic and _above(kernel.dram_percent, BUSY_PERCENT):
        return "extra-traffic", traffic
    return None


def _spills(call: Call, kernel: Metrics) -> Finding | None:
    spilled = (kernel.local_sectors or 0) * SECTOR_BYTES
    if 0 < call.bytes < spilled:
        return "spills", f"{spilled / 1e6:,.0f} MB were read back from local memory."
    return None


def _scalar_math(call: Call, kernel: Metrics) -> Finding | None:
    is_product = call.flops > MATRIX_FLOP_PER_BYTE * (call.bytes or call.dram_bytes)
    is_idle = kernel.tensor_percent is not None and kernel.tensor_percent < IDLE_PERCENT
    if is_product and is_idle and call.precision in TENSOR_CORE_PRECISIONS:
        busy = kernel.tensor_percent
        return "scalar-math", f"The tensor cores are {busy:.0f}% busy in {call.precision} work."
    return None


def _bank_conflicts(call: Call, kernel: Metrics) -> Finding | None:
    if not (kernel.shared_conflicts and kernel.shared_wavefronts):
        return None
    share, busy = kernel.shared_conflicts / kernel.shared_wavefronts, kernel.shared_percent
    if share > CONFLICT_SHARE and _above(busy, BUSY_PERCENT / 2):
        return (
            "bank-conflicts",
            f"Shared memory is {busy:.0f}% busy, {share:.0%} of it in conflicts.",
        )
    return None


def _busiest_unit(call: Call, kernel: Metrics, *, above_percent: float) -> Finding | None:
    # Shared memory and the L1 cache have one data path, whose counter covers both.
    l1_percent = kernel.l1_percent and kernel.l1_percent - (kernel.shared_percent or 0)
    units: list[tuple[float | None, Limit, str]] = [
        (kernel.dram_percent, "dram", "DRAM"),
        (kernel.tensor_percent, "tensor-cores", "the tensor cores"),
        (kernel.shared_percent, "shared-memory", "shared memory"),
        (l1_percent, "cache", "the L1 cache"),
        (kernel.l2_percent, "cache", "the L2 cache"),
        (kernel.issue_percent, "instructions", "instruction issue"),
    ]
    percent, limit, unit = max(units, key=lambda unit: unit[0] or 0)
    if not _above(percent, above_percent):
        return None
    if limit == "instructions" and _above(kernel.fma_percent, SATURATED_PERCENT - 10):
        return "arithmetic", f"The FMA pipes are {kernel.fma_percent:.0f}% busy."
    return limit, f"The busiest unit is {unit}, at {percent:.0f}% of its peak."


def _waiting(call: Call, kernel: Metrics) -> Finding | None:
    loads = sum(kernel.stalls.get(state, 0) for state in GLOBAL_STALLS)
    barriers = sum(kernel.stalls.get(state, 0) for state in BARRIER_STALLS)
    if max(loads, barriers) < DOMINANT_STALL_PERCENT:
        return None
    if barriers > loads:
        return (
            "synchronisation",
            f"No unit is saturated, and barriers take {barriers:.0f}% of warp time.",
        )
    return "memory-latency", f"No unit is saturated, and loads take {loads:.0f}% of warp time."


def _occupancy(call: Call, kernel: Metrics) -> Finding | None:
    percent = kernel.occupancy_percent
    if percent is not None and percent < LOW_OCCUPANCY_PERCENT and top_stall(kernel) == "wait":
        return "occupancy", f"No unit is saturated, and occupancy is {percent:.0f}%."
    return None


def _overlap(call: Call, kernel: Metrics, *, above_percent: float) -> Finding | None:
    if not _above(kernel.tensor_percent, above_percent):
        return None
    tensor, special, dram = (
        show_metric(kernel, f"{unit}_percent") for unit in ("tensor", "special", "dram")
    )
    return (
        "overlap",
        f"The tensor cores are {tensor} busy, special functions {special}, DRAM {dram}.",
    )


def _traffic(call: Call) -> str | None:
    if not 0 < EXTRA_TRAFFIC * call.bytes < call.dram_bytes:
        return None
    times = call.dram_bytes / call.bytes
    return f"DRAM moved {call.dram_bytes / 1e6:,.0f} MB, {times:.0f} times the inputs and outputs."


def _above(value: float | None, threshold: float) -> bool:
    return value is not None and value > threshold


RULES: tuple[Callable[[Call, Metrics], Finding | None], ...] = (
    _too_small,
    _uncoalesced,
    _extra_traffic,
    _spills,
    _scalar_math,
    _bank_conflicts,
    partial(_busiest_unit, above_percent=SATURATED_PERCENT),
    # In a kernel this well fed, warps wait at barriers by design: it is how they take turns.
    partial(_overlap, above_percent=WELL_FED_PERCENT),
    _waiting,
    partial(_busiest_unit, above_percent=BUSY_PERCENT),
    _occupancy,
    partial(_overlap, above_percent=IDLE_PERCENT),
)

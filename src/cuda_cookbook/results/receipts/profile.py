"""The schema of a profile receipt: what Nsight Compute counted in one call, and what it means."""

from typing import Literal

from pydantic import Field

from cuda_cookbook.results.receipts.bench import Ceilings
from cuda_cookbook.results.receipts.common import CaseRecord, Header, Record

Limit = Literal[
    "launch",
    "small-grid",
    "uncoalesced",
    "extra-traffic",
    "dram",
    "cache",
    "spills",
    "bank-conflicts",
    "shared-memory",
    "scalar-math",
    "tensor-cores",
    "arithmetic",
    "memory-latency",
    "synchronisation",
    "instructions",
    "occupancy",
    "overlap",
    "unknown",
]


class Metrics(Record):
    """A field is None where the profiler did not give it. Percentages are of the card's peak."""

    duration_us: float | None = None
    tensor_percent: float | None = None
    dram_percent: float | None = None
    l2_hit_percent: float | None = None
    bank_conflicts: float | None = None
    occupancy_percent: float | None = None
    dram_bytes: float | None = None
    l1_percent: float | None = None
    l2_percent: float | None = None
    issue_percent: float | None = None
    fma_percent: float | None = None
    special_percent: float | None = None
    instructions: float | None = None
    load_sectors_per_request: float | None = None
    store_sectors_per_request: float | None = None
    load_bytes_per_sector: float | None = None
    store_bytes_per_sector: float | None = None
    shared_percent: float | None = None
    shared_wavefronts: float | None = None
    shared_conflicts: float | None = None
    local_sectors: float | None = None
    registers: float | None = None
    shared_bytes: float | None = None
    blocks: float | None = None
    multiprocessors: float | None = None
    # The share of all warp cycles spent in each state, in percent.
    stalls: dict[str, float] = Field(default_factory=dict)


class KernelProfile(Record):
    name: str
    launches: int
    duration_us: float  # of all its launches


class RooflinePoint(Record):
    flop_per_byte: float  # the recipe's FLOP over the DRAM bytes that were counted
    gflop_per_s: float
    roof: Literal["memory", "compute"]  # the lower of the two at this intensity
    share_of_roof: float


class Diagnosis(Record):
    limit: Limit
    summary: str
    evidence: tuple[str, ...]
    remedy: str
    catalogue: str | None = None  # the catalogue entry to try next
    top_stall: str | None = None


class HotLine(Record):
    file: str  # the base name alone
    line: int
    source: str
    percent_of_stalls: float
    sass: tuple[str, ...]  # the line's instructions that stall most


class ProfileCase(Record):
    case: CaseRecord
    flops: float | None  # None where the recipe does not count them
    bytes: float | None
    ceilings: Ceilings | None = None
    kernels: tuple[KernelProfile, ...]  # in the order of their first launch
    duration_us: float  # their sum
    metrics: Metrics  # the longest kernel's
    roofline: RooflinePoint | None = None
    diagnosis: Diagnosis
    hot_lines: tuple[HotLine, ...] = ()
    report: str  # the text that `cookbook profile` prints


class ProfileReceipt(Header):
    kind: Literal["profile"] = "profile"
    profiler: str  # Nsight Compute's version
    ncu_report: str  # the name of the .ncu-rep in .cookbook/profiles/
    cases: tuple[ProfileCase, ...]

"""The schema of a bench receipt: one contender's timings, case by case."""

from typing import Any, Literal

from pydantic import field_validator

from cuda_cookbook.results.receipts.common import CaseRecord, Check, Header, Record


class Statistics(Record):
    median_us: float
    ci95_us: tuple[float, float]
    p95_us: float
    p99_us: float
    variation_percent: float
    outliers: tuple[tuple[int, int], ...] = ()  # (process, round)
    gflop_per_s: float | None  # None where the recipe does not count them
    gb_per_s: float | None
    share_of_ceiling: float | None = None


class Speedup(Record):
    """The other contender's time over this one's, paired round by round. Above 1 is faster."""

    against: str
    against_median_us: float
    ratio: float
    ci95: tuple[float, float]


class GpuState(Record):
    """A field is None where NVML does not offer it."""

    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    throttle_reasons: tuple[str, ...] = ()
    other_processes: int | None = None


class Ceilings(Record):
    origin: Literal["maker", "measured"]
    gflop_per_s: float  # in the case's precision
    gb_per_s: float


class Timing(Record):
    timer: str
    calls_per_sample: int
    samples_us: tuple[tuple[float, ...], ...]  # [process][round]
    statistics: Statistics
    host_us: float | None = None
    gpu_state: GpuState | None = None
    # Against each baseline that was timed, and the fastest rival among them.
    speedups: tuple[Speedup, ...] = ()
    fastest_baseline: str | None = None
    over_parent: Speedup | None = None

    @field_validator("samples_us", mode="before")
    @classmethod
    def _refuse_booleans(cls, rows: Any) -> Any:
        """pydantic would read true as 1 µs."""
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, list) and bool in map(type, row):
                raise ValueError("should hold numbers, not true or false")
        return rows


class BenchCase(Record):
    case: CaseRecord
    flops: float | None  # None where the recipe does not count them
    bytes: float | None
    ceilings: Ceilings | None = None
    check: Check
    timing: Timing | None = None  # None where the check failed


class BenchReceipt(Header):
    kind: Literal["bench"] = "bench"
    cases: tuple[BenchCase, ...]

"""The schema of a calibration receipt: how often the harness itself is wrong, and by how much."""

from typing import Literal

from cuda_cookbook.results.receipts.common import Header, Record
from cuda_cookbook.results.receipts.fuzz import PlantedResult


class Comparisons(Record):
    """The gate's verdicts on pairs of runs, each pair drawn from different processes of a pool."""

    name: str
    cases: int
    planted_ratio: float  # new time over old, as intended: 1 for a kernel against itself
    measured_ratio: float  # over the whole pool
    comparisons: int
    verdicts: dict[str, int]
    # "regressed" or "improved" where nothing was planted; else any but the planted verdict.
    wrong_percent: float
    # How often a case's 95% interval on the ratio held `measured_ratio`.
    coverage_percent: float


class GateCalibration(Record):
    pool_processes: int
    processes_per_run: int
    drift_percent: float  # the standard deviation of one process's median, on the first case
    rows: tuple[Comparisons, ...]
    process_medians_us: dict[str, tuple[float, ...]]  # by case, or by planted candidate


class TimerAgreement(Record):
    """One kernel, by our timer and by Nsight Compute, in the same cache mode."""

    contender: str
    case: str
    timer_us: float
    profiler_us: float
    difference_percent: float


class IsolationCost(Record):
    """One kernel, timed by its own process with no parent, and as an isolated candidate."""

    case: str
    direct_us: float
    isolated_us: float
    difference_percent: float
    difference_ci95_percent: tuple[float, float]


class PlantedCounts(Record):
    wrong: int
    caught: int
    honest: int
    accepted: int


class CalibrationReceipt(Header):
    """A part that was not asked for, or that the machine cannot run, is empty."""

    kind: Literal["calibration"] = "calibration"
    gate: GateCalibration | None = None
    timer: tuple[TimerAgreement, ...] = ()
    isolation: IsolationCost | None = None
    planted: tuple[PlantedResult, ...] = ()
    planted_counts: PlantedCounts | None = None

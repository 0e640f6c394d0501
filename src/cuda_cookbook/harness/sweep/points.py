"""A sweep's points: each is timed beside its own baselines, saved in its own file, and ranked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from filelock import FileLock

from cuda_cookbook.core.files.json_file import format_json, read_json
from cuda_cookbook.core.files.text import write_atomically
from cuda_cookbook.core.files.validation import validate
from cuda_cookbook.core.statistics import Estimate
from cuda_cookbook.harness.machine import resolve_device
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.results.receipts.bench import BenchReceipt, Timing
from cuda_cookbook.results.receipts.common import Record, Subject
from cuda_cookbook.results.receipts.store import without_folders

Stage = Literal["search", "final"]
Losses = dict[Path, str]  # why a job died without saving its point, by the point's file


class Point(Record):
    stage: Stage
    subject: Subject
    receipts: tuple[BenchReceipt, ...] = ()  # the subject's, then its baselines'
    dropped: str | None = None  # why it is out of the running


@dataclass(frozen=True)
class Job:
    """The unit of work and of resuming."""

    stage: Stage
    selection: Selection  # its one subject carries the point's overrides
    file: Path
    gpu: str | None = None  # the model that it belongs on, where the choice is ours

    @property
    def subject(self) -> Subject:
        (contender,) = self.selection.subjects
        return Subject(
            kind=contender.kind, name=contender.name, overrides=dict(contender.overrides)
        )

    def load(self) -> Point | None:
        return validate(Point, read_json(self.file), self.file) if self.file.exists() else None

    def save(self, receipts: tuple[BenchReceipt, ...], dropped: str | None) -> None:
        point = Point(stage=self.stage, subject=self.subject, receipts=receipts, dropped=dropped)
        write_atomically(self.file, format_json(without_folders(point.model_dump(mode="json"))))


def run_job(job: Job, device: str) -> None:
    """The job saves its own result, so that it survives the death of whoever started it."""
    from cuda_cookbook.harness.measure.bench import bench

    # A job that a killed sweep left on the cluster may still be at this point.
    with FileLock(job.file.with_suffix(".lock")):
        if job.file.exists():
            return
        receipts = bench(replace(job.selection, device=resolve_device(device))).receipts
        job.save(tuple(receipts), _reason_to_drop(receipts[0]))


def _reason_to_drop(receipt: BenchReceipt) -> str | None:
    for result in receipt.cases:
        if not result.check.passed:
            return result.check.failure or f"it fails on {result.case.name}"
    if not receipt.cases:
        return receipt.skipped[0].reason if receipt.skipped else "it takes none of the cases"
    return None


@dataclass(frozen=True)
class Contest:
    gpu: str | None  # None for the CPU
    case: str


@dataclass(frozen=True)
class Standing:
    subject: Subject
    median_us: Estimate
    speedup: Estimate | None  # over the fastest baseline of its own job


def rank(points: Iterable[Point]) -> dict[Contest, list[Standing]]:
    """Best first. Each GPU model and case is a contest of its own."""
    contests = defaultdict(list)
    for point in points:
        if point.dropped:
            continue
        receipt = point.receipts[0]
        for result in receipt.cases:
            if result.timing:
                contest = Contest(receipt.machine.gpu, result.case.name)
                contests[contest].append(_standing(point.subject, result.timing))
    return {contest: _best_first(standings) for contest, standings in contests.items()}


def is_clear_win(standings: Sequence[Standing]) -> bool:
    """True where the first one's interval lies above every other's."""
    first, *others = _merits(standings)
    return all(first.low > other.high for other in others)


def _standing(subject: Subject, timing: Timing) -> Standing:
    median_us = Estimate(timing.statistics.median_us, *timing.statistics.ci95_us)
    speedup = next((s for s in timing.speedups if s.against == timing.fastest_baseline), None)
    return Standing(subject, median_us, Estimate(speedup.ratio, *speedup.ci95) if speedup else None)


def _best_first(standings: Sequence[Standing]) -> list[Standing]:
    merits = _merits(standings)
    return [standings[i] for i in sorted(range(len(merits)), key=lambda i: -merits[i].value)]


def _merits(standings: Sequence[Standing]) -> list[Estimate]:
    """Speed-ups, which cancel a slow node or a slow minute. Without baselines, plain speed."""
    speedups = [standing.speedup for standing in standings if standing.speedup]
    if len(speedups) == len(standings):
        return speedups
    times = [standing.median_us for standing in standings]
    return [Estimate(1 / time.value, 1 / time.high, 1 / time.low) for time in times]

"""The unit of work and of resuming: one point, timed beside its own baselines, in its own file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.files.json_file import format_json, read_json
from cuda_cookbook.core.files.text import write_atomically
from cuda_cookbook.core.files.validation import validate
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.results.receipts.bench import BenchReceipt
from cuda_cookbook.results.receipts.common import Record, Subject
from cuda_cookbook.results.receipts.store import without_folders

Stage = Literal["search", "final"]


class Point(Record):
    stage: Stage
    subject: Subject
    receipts: tuple[BenchReceipt, ...] = ()  # the subject's, then its baselines'
    dropped: str | None = None  # why it is out of the running


@dataclass(frozen=True)
class Job:
    stage: Stage
    recipe: RecipeRef
    contender: Contender
    baselines: tuple[Contender, ...]
    cases: tuple[Case, ...]
    params: Params
    timeout_s: float
    file: Path
    gpu: str | None = None  # the model that it belongs on, where the choice is ours

    @property
    def subject(self) -> Subject:
        contender = self.contender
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
    from cuda_cookbook.harness.machine import resolve_device
    from cuda_cookbook.harness.measure.run import bench

    # A job that a killed sweep left on the cluster may still be at this point.
    with FileLock(job.file.with_suffix(".lock")):
        if job.file.exists():
            return
        contenders = (job.contender, *job.baselines)
        device = resolve_device(device)
        receipts = bench(
            job.recipe, contenders, job.cases, job.params, device, timeout_s=job.timeout_s
        )
        job.save(tuple(receipts), _reason_to_drop(receipts[0]))


def _reason_to_drop(receipt: BenchReceipt) -> str | None:
    for result in receipt.cases:
        if not result.check.passed:
            return result.check.failure or f"it fails on {result.case.name}"
    if not receipt.cases:
        return receipt.skipped[0].reason if receipt.skipped else "it takes none of the cases"
    return None

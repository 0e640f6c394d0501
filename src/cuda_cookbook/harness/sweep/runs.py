"""A sweep's points as MLflow runs, the dropped ones included."""

from datetime import UTC, datetime

from cuda_cookbook.harness.sweep.job import Point
from cuda_cookbook.harness.sweep.search import Result
from cuda_cookbook.results.receipts.digest import digest
from cuda_cookbook.results.tracking.runs import Run, runs_of


def runs_of_sweep(recipe: str, result: Result) -> list[Run]:
    runs = []
    for point in (*result.search, *result.final):
        for run in runs_of(point.receipts[:1]) or [_never_ran(recipe, result.folder.name, point)]:
            run.name += f" · {point.stage}"
            run.tags |= {"sweep": result.folder.name, "stage": point.stage}
            runs.append(run)
    return runs


def _never_ran(recipe: str, sweep: str, point: Point) -> Run:
    subject = point.subject
    return Run(
        key=digest([sweep, point.stage, subject.label]),
        experiment=recipe,
        name=subject.label,
        created=datetime.now(UTC),
        failed=True,
        params={subject.kind: subject.name}
        | {f"config.{name}": value for name, value in subject.overrides.items()},
        tags={"failure": point.dropped},
    )

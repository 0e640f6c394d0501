"""A sweep in two stages: every point once, then the leaders afresh by the full protocol."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import product
from math import prod
from pathlib import Path

from cuda_cookbook.build.sources import include_closure
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.contender import variant_of
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.paths import CSRC, WORK
from cuda_cookbook.harness.contenders.load import is_rival
from cuda_cookbook.harness.saving import saved
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.harness.sweep.local import LocalRunner
from cuda_cookbook.harness.sweep.points import Job, Losses, Point, Stage, rank
from cuda_cookbook.harness.sweep.slurm import SlurmRunner
from cuda_cookbook.harness.verdict import Verdict
from cuda_cookbook.results.receipts.digest import digest
from cuda_cookbook.results.receipts.freshness import hashes
from cuda_cookbook.results.receipts.store import file_name
from cuda_cookbook.results.tracking.index import index_runs
from cuda_cookbook.results.tracking.runs import Run, runs_of

log = logging.getLogger(__name__)

Overrides = dict[str, int | str]
Runner = LocalRunner | SlurmRunner  # a call returns when every job has saved its point or has died

MAX_POINTS = 1000  # also the largest job array that Slurm takes by default
VALUE = re.compile(r"[\w.:+-]+", re.ASCII)


@dataclass(frozen=True)
class Result:
    folder: Path
    search: tuple[Point, ...]
    final: tuple[Point, ...]
    resumed: int  # points of either stage that an earlier run had finished
    lost: Mapping[str, str]  # why, by the point's label

    @property
    def verdict(self) -> Verdict:
        return "failed" if self.lost or not rank(self.final) else "passed"


def parse_grid(settings: Sequence[str]) -> list[Overrides]:
    """From "tile=64,128" and "stages=2,3" to every combination."""
    axes: dict[str, list[int | str]] = {}
    for setting in settings:
        name, _, listed = (part.strip() for part in setting.partition("="))
        values = [value.strip() for value in listed.split(",")]
        if not (name.isidentifier() and all(map(VALUE.fullmatch, values))):
            raise CookbookError(
                f"--set takes NAME=VALUE,VALUE such as tile=64,128, not {setting!r}"
            )
        if name.lower() in map(str.lower, axes):
            raise CookbookError(f"--set names {name} twice; list its values with commas")
        axes[name] = list(dict.fromkeys(map(_typed, values)))
    if (count := prod(map(len, axes.values()))) > MAX_POINTS:
        raise CookbookError(f"the grid has {count:,} points, and the limit is {MAX_POINTS:,}")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _typed(value: str) -> int | str:
    return int(value) if re.fullmatch(r"[-+]?\d{1,18}", value) else value


def sweep(
    selection: Selection,
    grid: Sequence[Overrides],
    *,
    leaders: int,
    restart: bool = False,
    all_gpus: bool = False,
    slurm: Mapping[str, str] | None = None,
    out: Path | None = None,
) -> Result:
    """Searches on the first case, unless cases were named. `slurm` holds options for sbatch."""
    if len(selection.subjects) != 1 or selection.subjects[0].kind == "baseline":
        raise CookbookError("a sweep takes one RECIPE:VARIANT, or a RECIPE and one --candidate")
    timed = tuple(case for case in selection.cases if "edge" not in case.tags)
    if not timed:
        raise CookbookError("edge cases are never timed; choose another with --only")
    selection = replace(
        selection,
        cases=timed if selection.cases_were_named else timed[:1],
        baselines=tuple(b for b in selection.baselines if is_rival(selection.recipe, b)),
    )
    runner = _runner(selection.device, all_gpus, slurm)
    result = search(selection, grid, runner, leaders, restart=restart)
    try:
        index_runs(_mlflow_runs(selection.ref.name, result))
    except (CookbookError, OSError) as error:
        cause = str(error).partition("\n")[0]
        log.warning("The points are saved but not indexed; run the sweep again later: %s", cause)
    return saved(result, [receipt for point in result.final for receipt in point.receipts], out)


def _runner(device: str, all_gpus: bool, slurm: Mapping[str, str] | None) -> Runner:
    if slurm is not None:
        return SlurmRunner(device, slurm)
    if all_gpus and device != "cpu":
        import torch

        return LocalRunner(tuple(f"cuda:{index}" for index in range(torch.cuda.device_count())))
    return LocalRunner((device,))


def search(
    selection: Selection,
    grid: Sequence[Overrides],
    runner: Runner,
    leaders: int,
    *,
    restart: bool = False,
) -> Result:
    _check_names(selection, grid[0])
    folder = _folder(selection, runner)
    folder.mkdir(parents=True, exist_ok=True)
    if restart:
        for file in folder.glob("*.json"):
            file.unlink()

    jobs = [_job(selection, folder, "search", overrides) for overrides in grid]
    losses: Losses = {}
    resumed = _run_missing(jobs, runner, losses)
    found = tuple(filter(None, map(Job.load, jobs)))
    finals: dict[Path, Job] = {}
    if len(found) == len(jobs):  # otherwise a lost point might be the best one
        for contest, standings in rank(found).items():
            for leader in standings[:leaders]:
                job = _job(selection, folder, "final", leader.subject.overrides, contest.gpu)
                finals[job.file] = job
        resumed += _run_missing(list(finals.values()), runner, losses)
    missing = (job for job in (*jobs, *finals.values()) if not job.file.exists())
    lost = {job.subject.label: losses.get(job.file, "its point was deleted") for job in missing}
    final = tuple(filter(None, map(Job.load, finals.values())))
    return Result(folder, found, final, resumed, lost)


def _run_missing(jobs: Sequence[Job], runner: Runner, losses: Losses) -> int:
    """Returns how many were finished already."""
    missing = [job for job in jobs if not job.file.exists()]
    if missing:
        log.info("%s: %d of %d points to measure", jobs[0].stage, len(missing), len(jobs))
        losses |= runner(missing)
    return len(jobs) - len(missing)


def _job(
    selection: Selection, folder: Path, stage: Stage, overrides: Overrides, gpu: str | None = None
) -> Job:
    if stage == "search":  # one process is enough to find the leaders
        selection = selection.with_bench(processes=1)
    point = replace(selection, subjects=(replace(selection.subjects[0], overrides=overrides),))
    return Job(stage, point, folder / f"{stage}-{digest([overrides, gpu])}.json", gpu)


def _folder(selection: Selection, runner: Runner) -> Path:
    """Named for all that a point depends on: an edit starts afresh, and a wider grid does not."""
    recipe, cases, params = selection.recipe, selection.cases, selection.params
    # Any architecture serves here, since only a change matters.
    identity = [
        hashes("bench", recipe, contender, cases, params, DEFAULT_CAPABILITY).model_dump()
        for contender in selection.contenders
    ]
    name = file_name(f"{recipe.name}-{selection.subjects[0].name}")
    return (WORK / "sweeps" / f"{name}-{digest([identity, runner.place])[:8]}").resolve()


def _check_names(selection: Selection, names: Iterable[str]) -> None:
    """A mistyped macro would compile, and the sweep would rank copies of one kernel."""
    (subject,) = selection.subjects
    if not subject.is_cuda:
        return
    source = subject.file or CSRC / variant_of(selection.recipe, subject).source
    text = "\n".join(file.read_text(errors="replace") for file in include_closure(source))
    for name in names:
        if not re.search(rf"\b{name.upper()}\b", text):
            raise CookbookError(f"--set {name}: {source.name} never uses the macro {name.upper()}")


def _mlflow_runs(recipe: str, result: Result) -> list[Run]:
    """The dropped points are included."""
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

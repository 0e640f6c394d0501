"""A sweep in two stages: every point once, then the leaders afresh by the full protocol."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from cuda_cookbook.build.sources import include_closure
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.contender import Contender, RecipeRef, variant_of
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.paths import CSRC, WORK
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.sweep.grid import Overrides
from cuda_cookbook.harness.sweep.job import Job, Point, Stage
from cuda_cookbook.harness.sweep.ranking import rank
from cuda_cookbook.results.receipts.digest import digest
from cuda_cookbook.results.receipts.freshness import hashes
from cuda_cookbook.results.receipts.store import file_name

log = logging.getLogger(__name__)


class Runner(Protocol):
    @property
    def place(self) -> object:
        """Points from another place are not resumed."""

    def __call__(self, jobs: Sequence[Job]) -> None:
        """Returns when every job has saved its point or has died."""


@dataclass(frozen=True)
class Sweep:
    recipe: RecipeRef
    subject: Contender
    grid: tuple[Overrides, ...]
    baselines: tuple[Contender, ...]
    cases: tuple[Case, ...]
    params: Params
    leaders: int
    timeout_s: float


@dataclass(frozen=True)
class Result:
    folder: Path
    search: tuple[Point, ...]
    final: tuple[Point, ...]
    resumed: int  # points of either stage that an earlier run had finished
    lost: tuple[str, ...]


def run_sweep(sweep: Sweep, runner: Runner, *, restart: bool = False) -> Result:
    _check_names(sweep)
    folder = _folder(sweep, runner)
    folder.mkdir(parents=True, exist_ok=True)
    if restart:
        for file in folder.glob("*.json"):
            file.unlink()

    jobs = [_job(sweep, folder, "search", overrides) for overrides in sweep.grid]
    resumed = _run_missing(jobs, runner)
    search = _points(jobs)
    finals: dict[Path, Job] = {}
    if len(search) == len(jobs):  # otherwise a lost point might be the best one
        for contest, standings in rank(search).items():
            for leader in standings[: sweep.leaders]:
                job = _job(sweep, folder, "final", leader.subject.overrides, contest.gpu)
                finals[job.file] = job
        resumed += _run_missing(list(finals.values()), runner)
    lost = tuple(job.subject.label for job in (*jobs, *finals.values()) if not job.file.exists())
    return Result(folder, search, _points(finals.values()), resumed, lost)


def _run_missing(jobs: Sequence[Job], runner: Runner) -> int:
    """Returns how many were finished already."""
    missing = [job for job in jobs if not job.file.exists()]
    if missing:
        log.info("%s: %d of %d points to measure", jobs[0].stage, len(missing), len(jobs))
        runner(missing)
    return len(jobs) - len(missing)


def _points(jobs: Iterable[Job]) -> tuple[Point, ...]:
    return tuple(point for job in jobs if (point := job.load()))


def _job(
    sweep: Sweep, folder: Path, stage: Stage, overrides: Overrides, gpu: str | None = None
) -> Job:
    params = sweep.params
    if stage == "search":  # one process is enough to find the leaders
        bench = params.bench.model_copy(update={"processes": 1})
        params = params.model_copy(update={"bench": bench})
    return Job(
        stage=stage,
        recipe=sweep.recipe,
        contender=replace(sweep.subject, overrides=overrides),
        baselines=sweep.baselines,
        cases=sweep.cases,
        params=params,
        timeout_s=sweep.timeout_s,
        file=folder / f"{stage}-{digest([overrides, gpu])}.json",
        gpu=gpu,
    )


def _folder(sweep: Sweep, runner: Runner) -> Path:
    """Named for all that a point depends on: an edit starts afresh, and a wider grid does not."""
    recipe = load_recipe(sweep.recipe)
    # Any architecture serves here, since only a change matters.
    identity = [
        hashes(
            "bench", recipe, contender, sweep.cases, sweep.params, DEFAULT_CAPABILITY
        ).model_dump()
        for contender in (sweep.subject, *sweep.baselines)
    ]
    name = file_name(f"{recipe.name}-{sweep.subject.name}")
    return (WORK / "sweeps" / f"{name}-{digest([identity, runner.place])[:8]}").resolve()


def _check_names(sweep: Sweep) -> None:
    """A mistyped macro would compile, and the sweep would rank copies of one kernel."""
    subject = sweep.subject
    if not subject.is_cuda:
        return
    source = subject.file or CSRC / variant_of(load_recipe(sweep.recipe), subject).source
    text = "\n".join(file.read_text(errors="replace") for file in include_closure(source))
    for name in sweep.grid[0]:
        if not re.search(rf"\b{name.upper()}\b", text):
            raise CookbookError(f"--set {name}: {source.name} never uses the macro {name.upper()}")

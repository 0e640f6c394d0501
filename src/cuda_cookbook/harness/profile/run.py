"""Profiles a recipe's contenders, and makes their receipts."""

import logging
import shutil
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.paths import REPORTS
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.measure.peak import ceilings_for
from cuda_cookbook.harness.profile.job import Problem, Task
from cuda_cookbook.harness.profile.ncu import find_ncu, source_page
from cuda_cookbook.harness.profile.pages import parse_source_page
from cuda_cookbook.harness.profile.plan import Request, prepare
from cuda_cookbook.harness.profile.session import Collection, Session, collect
from cuda_cookbook.harness.profile.summary import summarise
from cuda_cookbook.results.receipts.common import Skip
from cuda_cookbook.results.receipts.header import header, new_run_id
from cuda_cookbook.results.receipts.profile import HotLine, ProfileCase, ProfileReceipt
from cuda_cookbook.results.receipts.store import file_name

log = logging.getLogger(__name__)

DURATION_CALLS = 5


def profile(
    request: Request, *, full: bool = False, source: bool = False
) -> tuple[list[ProfileReceipt], list[Problem]]:
    """One receipt for each contender that ran. One that fails does not stop the others."""
    params, recipe = request.params, load_recipe(request.ref)
    collection = Collection(request.capability, params.bench.cache == "cold", full, source)
    ncu, machine, run_id = find_ncu(), describe_machine(request.device), new_run_id()
    job, problems = prepare(request)
    log.info("Profiling %s with Nsight Compute (calls: %d)", recipe.name, len(job.tasks))
    report = REPORTS / f"{file_name(recipe.name)}-{run_id}.ncu-rep"
    with TemporaryDirectory() as folder:
        session = collect(ncu, job, collection, Path(folder))
        if session.launches:
            REPORTS.mkdir(parents=True, exist_ok=True)
            session = replace(session, report=Path(shutil.move(session.report, report)))
    problems += filter(None, map(session.problem_of, job.tasks))

    def profiled(task: Task) -> ProfileCase:
        ceilings = ceilings_for(recipe, task.case, request.device)
        hot_lines = _hot_lines(session, task) if source else ()
        launches = session.launches_of(task)
        return summarise(recipe, task.contender.name, task.case, launches, ceilings, hot_lines)

    receipts = []
    for contender in request.contenders:
        done = [t for t in job.tasks if t.contender == contender and not session.problem_of(t)]
        if done:
            cases = [task.case for task in done]
            missed = (problem for problem in problems if problem.subject == contender.name)
            receipt = ProfileReceipt(
                **header("profile", recipe, contender, cases, params, machine, run_id),
                skipped=tuple(Skip(case=miss.case, reason=miss.reason) for miss in missed),
                profiler=ncu.version,
                ncu_report=report.name,
                cases=tuple(map(profiled, done)),
            )
            receipts.append(receipt)
    return receipts, problems


def kernel_durations_us(
    ref: RecipeRef, contender: Contender, cases: Sequence[Case], params: Params, device: str
) -> list[float]:
    """For each case, the median time of a call's kernels as the profiler measures it."""
    repeated = [case for case in cases for _ in range(DURATION_CALLS)]
    request = Request(ref, [contender], repeated, params, device)
    collection = Collection(request.capability, params.bench.cache == "cold", duration_only=True)
    job, problems = prepare(request)
    with TemporaryDirectory() as folder:
        session = collect(find_ncu(), job, collection, Path(folder))
    problems += filter(None, map(session.problem_of, job.tasks))
    if problems:
        raise CookbookError(f"{contender.name} on {problems[0].case}: {problems[0].reason}")
    return [
        statistics.median(
            sum(launch.duration_us for launch in session.launches_of(task))
            for task in job.tasks
            if task.case == case
        )
        for case in cases
    ]


def _hot_lines(session: Session, task: Task) -> tuple[HotLine, ...]:
    longest = max(session.launches_of(task), key=lambda launch: launch.duration_us)
    lines = parse_source_page(source_page(find_ncu(), session.report, longest.index))
    if not lines:
        log.warning("%s has no source lines: it was built without -lineinfo", task.contender.name)
    return lines

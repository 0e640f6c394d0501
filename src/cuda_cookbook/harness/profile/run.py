"""A profile run: who is profiled on which case, and the receipts or the timeline that result."""

import logging
import shutil
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import TimeoutExpired

from cuda_cookbook.build.toolchain import find_tool
from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.files.text import DocumentError, write_atomically
from cuda_cookbook.core.paths import REPORTS
from cuda_cookbook.core.recipe import Case, Recipe, selects
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.contenders.load import is_rival, timed_on, units
from cuda_cookbook.harness.measure.ceilings import limits_for
from cuda_cookbook.harness.plain_paths import scratch_folder
from cuda_cookbook.harness.prebuild import build_each
from cuda_cookbook.harness.profile.pages import CALL_RANGE, parse_source_page
from cuda_cookbook.harness.profile.profiler import (
    Capture,
    Collection,
    Job,
    Problem,
    Task,
    collect,
    find_ncu,
    run_under,
    source_page,
)
from cuda_cookbook.harness.profile.summary import summarise
from cuda_cookbook.harness.profile.target import trace
from cuda_cookbook.harness.saving import NCU_SUFFIX, keeping, report_beside, saved
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.harness.verdict import Verdict
from cuda_cookbook.results.receipts.common import Skip
from cuda_cookbook.results.receipts.header import new_run_id
from cuda_cookbook.results.receipts.profile import HotLine, ProfileCase, ProfileReceipt
from cuda_cookbook.results.receipts.store import file_name

log = logging.getLogger(__name__)

PROFILE_TAG = "profile"
DURATION_CALLS = 5


@dataclass(frozen=True)
class ProfileResult:
    file: Path  # the tool's own report
    viewer: str
    calls: int  # that it shows
    problems: list[Problem]
    receipts: list[ProfileReceipt] = field(default_factory=list)  # a timeline makes none

    @property
    def verdict(self) -> Verdict:
        if any(problem.is_failure for problem in self.problems):
            return "failed"
        return "passed" if self.calls else "skipped"


def profile(
    selection: Selection, *, full: bool = False, source: bool = False, out: Path | None = None
) -> ProfileResult:
    """One receipt for each contender that ran. One that fails does not stop the others."""
    is_cold = selection.params.bench.cache == "cold"
    collection, ncu = Collection(_capability(selection), is_cold, full, source), find_ncu()
    job, problems = _prepare(selection)
    log.info("Profiling %s with Nsight Compute (calls: %d)", selection.ref.name, len(job.tasks))
    run_id = new_run_id()
    file = REPORTS / f"{file_name(selection.ref.name)}-{run_id}{NCU_SUFFIX}"
    with scratch_folder() as folder:
        capture = collect(ncu, job, collection, folder)
        problems += filter(None, map(capture.problem_of, job.tasks))
        if not capture.launches:
            return ProfileResult(file, "ncu-ui", 0, problems)
        report = capture.report.read_bytes()
        with suppress(DocumentError):  # tried again below, once there is a result to show
            write_atomically(file, report)
        tasks = [task for task in job.tasks if not capture.problem_of(task)]
        result = ProfileResult(file, "ncu-ui", len(tasks), problems)
        receipts = _receipts(selection, tasks, capture, result, run_id, source=source)
    result = saved(replace(result, receipts=receipts), receipts, out)
    with keeping(result):
        if out and receipts and (beside := report_beside(out)):
            write_atomically(beside, report)
        if not file.exists():
            write_atomically(file, report)
    return result


def _receipts(
    selection: Selection,
    tasks: Sequence[Task],
    capture: Capture,
    result: ProfileResult,
    run_id: str,
    *,
    source: bool,
) -> list[ProfileReceipt]:
    recipe = selection.recipe

    def profiled(task: Task) -> ProfileCase:
        ceilings = limits_for(recipe, task.case, selection.device).ceilings
        hot_lines = _hot_lines(capture, task) if source else ()
        launches = capture.launches_of(task)
        return summarise(recipe, task.contender.name, task.case, launches, ceilings, hot_lines)

    receipts = []
    for contender in _contenders(selection):
        if done := [task for task in tasks if task.contender == contender]:
            missed = (problem for problem in result.problems if problem.subject == contender.name)
            receipt = ProfileReceipt(
                **selection.header("profile", contender, [task.case for task in done], run_id),
                skipped=tuple(Skip(case=miss.case, reason=miss.reason) for miss in missed),
                profiler=find_ncu().version,
                ncu_report=result.file.name,
                cases=tuple(map(profiled, done)),
            )
            receipts.append(receipt)
    return receipts


def record_timeline(selection: Selection) -> ProfileResult:
    """When each kernel ran: by Nsight Systems where it works, else by torch.profiler."""
    job, problems = _prepare(selection)
    tasks = tuple(replace(t, label=f"{t.contender.name} on {t.case.name}") for t in job.tasks)
    job, stem = replace(job, tasks=tasks), REPORTS / file_name(selection.ref.name)
    REPORTS.mkdir(parents=True, exist_ok=True)
    file, viewer = Path(f"{stem}.nsys-rep"), "nsys-ui"
    outcomes = _with_nsight_systems(job, file)
    if outcomes is None:
        file, viewer = Path(f"{stem}.trace.json"), "Perfetto or chrome://tracing"
        outcomes = workers.run(trace, job, file, timeout_s=job.total_timeout_s)
    problems += filter(None, outcomes)
    return ProfileResult(file, viewer, outcomes.count(None), problems)


def kernel_durations_us(selection: Selection) -> list[float]:
    """For each case, the median time of the subject's kernels as the profiler measures it."""
    is_cold = selection.params.bench.cache == "cold"
    collection = Collection(_capability(selection), is_cold, duration_only=True)
    repeated = tuple(case for case in selection.cases for _ in range(DURATION_CALLS))
    job, problems = _prepare(replace(selection, cases=repeated, cases_were_named=True))
    with scratch_folder() as folder:
        capture = collect(find_ncu(), job, collection, folder)
    problems += filter(None, map(capture.problem_of, job.tasks))
    if problems:
        raise CookbookError(f"{problems[0].subject} on {problems[0].case}: {problems[0].reason}")
    return [
        statistics.median(
            sum(launch.duration_us for launch in capture.launches_of(task))
            for task in job.tasks
            if task.case == case
        )
        for case in selection.cases
    ]


def usual_cases(
    recipe: Recipe, contender: Contender, declared: Sequence[Case], capability: Capability
) -> list[Case]:
    """The contender's first timed case, and those that are tagged "profile"."""
    cases = [case for case in declared if "edge" not in case.tags]
    if contender.kind == "variant":
        cases = [case for case in cases if units(recipe, contender, case, capability)]
    labels = (
        recipe.candidate_cases if contender.kind == "candidate" else timed_on(recipe, contender)
    )
    if labels is not None:  # in their order, so that a rung and its parent share their first case
        named = {case.name: case for label in labels for case in cases if selects([label], case)}
        cases = list(named.values())
    return cases[:1] + [case for case in cases[1:] if PROFILE_TAG in case.tags]


def _capability(selection: Selection) -> Capability:
    if selection.machine.capability is None:
        raise UnavailableError("profiling needs a GPU; no kernel ran")
    return selection.machine.capability


def _contenders(selection: Selection) -> Sequence[Contender]:
    rivals = [c for c in selection.baselines if is_rival(selection.recipe, c)]
    if not selection.subjects:
        return rivals
    # A host-bound baseline is a long run of launches, each of which the profiler would replay.
    beside = rivals[:1] if selection.all_variants and not selection.recipe.host_bound else []
    return (*selection.subjects, *beside)


def _prepare(selection: Selection) -> tuple[Job, list[Problem]]:
    """What does not compile is left out of the job."""
    recipe, params, capability = selection.recipe, selection.params, _capability(selection)
    named = selection.cases if selection.cases_were_named else None
    pairs = [
        (contender, case)
        for contender in _contenders(selection)
        for case in named or usual_cases(recipe, contender, recipe.all_cases(params), capability)
    ]
    errors = build_each([selection.units(contender, case) for contender, case in pairs])
    tasks = [Task(*pair, CALL_RANGE.format(number)) for number, pair in enumerate(pairs)]
    built = tuple(task for task, error in zip(tasks, errors, strict=True) if not error)
    job = Job(selection.ref, built, params.seed, selection.device, selection.timeout_s)
    return job, [task.problem(error) for task, error in zip(tasks, errors, strict=True) if error]


def _hot_lines(capture: Capture, task: Task) -> tuple[HotLine, ...]:
    longest = max(capture.launches_of(task), key=lambda launch: launch.duration_us)
    try:
        lines = parse_source_page(source_page(find_ncu(), capture.report, longest.index))
    except (CookbookError, TimeoutExpired) as error:  # the counters still stand
        log.warning("%s has no source lines: %s", task.contender.name, error)
        return ()
    if not lines:
        log.warning("%s has no source lines: it was built without -lineinfo", task.contender.name)
    return lines


def _with_nsight_systems(job: Job, file: Path) -> list[Problem | None] | None:
    nsys = find_tool("nsys")
    if nsys is None:
        log.info("Nsight Systems (nsys) is not on PATH; using torch.profiler")
        return None
    with scratch_folder() as folder:
        report = folder / "timeline.nsys-rep"
        flags = ("--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", f"--output={report}")
        outcomes = run_under([nsys.path, "profile", *flags], job, folder).outcomes or []
        if not report.exists() or len(outcomes) < len(job.tasks):
            log.info("Nsight Systems made no whole report; using torch.profiler")
            return None
        shutil.move(report, file)
    return outcomes

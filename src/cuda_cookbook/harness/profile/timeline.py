"""Records when each kernel ran: with Nsight Systems where it works, else with torch.profiler."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from cuda_cookbook.build.toolchain import find_tool
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.profile.job import Job, Outcome, Problem, problem_of, run_under
from cuda_cookbook.harness.profile.plan import Request, prepare

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timeline:
    file: Path
    viewer: str
    calls: int
    problems: tuple[Problem, ...]


def record_timeline(request: Request, stem: Path) -> Timeline:
    """`stem` is the file's path without its suffix, which depends on the tool."""
    job, unbuilt = prepare(request)
    tasks = tuple(replace(t, label=f"{t.contender.name} on {t.case.name}") for t in job.tasks)
    job = replace(job, tasks=tasks)
    stem.parent.mkdir(parents=True, exist_ok=True)
    file, viewer = Path(f"{stem}.nsys-rep"), "nsys-ui"
    outcomes = _with_nsight_systems(job, file)
    if outcomes is None:
        file, viewer = Path(f"{stem}.trace.json"), "Perfetto or chrome://tracing"
        outcomes = workers.run(_with_torch_profiler, job, file, timeout_s=job.total_timeout_s)
    problems = filter(None, map(problem_of, job.tasks, outcomes))
    return Timeline(file, viewer, outcomes.count(Outcome()), (*unbuilt, *problems))


def _with_nsight_systems(job: Job, file: Path) -> tuple[Outcome, ...] | None:
    nsys = find_tool("nsys")
    if nsys is None:
        log.info("Nsight Systems (nsys) is not on PATH; using torch.profiler")
        return None
    with TemporaryDirectory() as folder:
        report = Path(folder, "timeline.nsys-rep")
        flags = ("--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", f"--output={report}")
        outcomes = run_under([nsys.path, "profile", *flags], job, Path(folder)).outcomes or ()
        if not report.exists() or len(outcomes) < len(job.tasks):
            log.info("Nsight Systems made no whole report; using torch.profiler")
            return None
        shutil.move(report, file)
    return outcomes


def _with_torch_profiler(job: Job, file: Path) -> tuple[Outcome, ...]:
    from cuda_cookbook.harness.profile.target import trace  # imports torch, so only in the worker

    return trace(job, file)

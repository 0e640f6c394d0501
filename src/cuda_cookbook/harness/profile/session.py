"""Runs many calls under one Nsight Compute process, whose start costs more than most kernels."""

from dataclasses import dataclass, replace
from pathlib import Path

from cuda_cookbook.build.toolchain import Tool
from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.errors import UnavailableError
from cuda_cookbook.harness.profile.job import (
    Ending,
    Job,
    Outcome,
    Problem,
    Task,
    problem_of,
    run_under,
)
from cuda_cookbook.harness.profile.ncu import explain_refusal, raw_page
from cuda_cookbook.harness.profile.pages import Launch, parse_raw_page
from cuda_cookbook.results.metrics import COUNTERS, counter_names

_QUOTED_OUTPUT = 600


@dataclass(frozen=True)
class Collection:
    """What to collect."""

    capability: Capability
    cold: bool
    full: bool = False
    source: bool = False
    duration_only: bool = False

    def flags(self) -> list[str]:
        names = [COUNTERS["duration_us"]] if self.duration_only else counter_names(self.capability)
        return [
            "--config-file=off",
            "--target-processes=application-only",
            "--profile-from-start=off",
            "--nvtx",
            # Locked clocks would be neither the timer's nor ours to change.
            "--clock-control=none",
            f"--cache-control={'all' if self.cold else 'none'}",
            f"--metrics={','.join(names)}",
            *(["--set=full"] if self.full else []),
            *(["--section=SourceCounters", "--import-source=yes"] if self.source else []),
        ]


@dataclass(frozen=True)
class Session:
    report: Path
    launches: list[Launch]
    outcomes: dict[str, Outcome]  # by the task's label

    def launches_of(self, task: Task) -> list[Launch]:
        return [launch for launch in self.launches if launch.label == task.label]

    def problem_of(self, task: Task) -> Problem | None:
        problem = problem_of(task, self.outcomes[task.label])
        if problem or self.launches_of(task):
            return problem
        return problem_of(task, Outcome(declined="it launched no kernel"))


def collect(ncu: Tool, job: Job, collection: Collection, folder: Path) -> Session:
    """A task that ends the process is left out, and the others run again in a new one."""
    report = folder / "report.ncu-rep"
    command = [str(ncu.path), *collection.flags(), "--force-overwrite", "--export", str(report)]
    outcomes: dict[str, Outcome] = {}
    while job.tasks:
        report.unlink(missing_ok=True)
        ending = run_under(command, job, folder)
        if fix := explain_refusal(ending.output):
            raise UnavailableError(fix)
        if ending.outcomes is None:
            tail = ending.output.strip()[-_QUOTED_OUTPUT:]
            raise UnavailableError(f"Nsight Compute could not start the program:\n{tail}")
        outcomes |= {t.label: o for t, o in zip(job.tasks, ending.outcomes, strict=False)}
        if len(ending.outcomes) == len(job.tasks):
            break
        culprit = job.tasks[len(ending.outcomes)]
        outcomes[culprit.label] = Outcome(failure=_cause_of_death(ending, job))
        job = replace(job, tasks=tuple(task for task in job.tasks if task is not culprit))
    launches = parse_raw_page(raw_page(ncu, report)) if report.exists() else []
    return Session(report, launches, outcomes)


def _cause_of_death(ending: Ending, job: Job) -> str:
    if ending.silent_s >= job.timeout_s:
        return f"hung: no answer within the time limit of {job.timeout_s:g} s"
    reasons = [line for line in ending.output.splitlines() if not line.startswith("==PROF==")]
    return "ended the process: " + "\n".join(reasons).strip()[-_QUOTED_OUTPUT:]

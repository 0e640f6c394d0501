"""What to run under a profiler, and how that process is started and heard from."""

import json
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness import workers

START_TIMEOUT_S = 120  # for the profiler to attach, and for torch to import


@dataclass(frozen=True)
class Task:
    contender: Contender
    case: Case
    label: str  # of its NVTX range


@dataclass(frozen=True)
class Job:
    recipe: RecipeRef
    tasks: tuple[Task, ...]
    seed: int
    device: str
    timeout_s: float  # for each task

    @property
    def total_timeout_s(self) -> float:
        return START_TIMEOUT_S + self.timeout_s * len(self.tasks)


@dataclass(frozen=True)
class Outcome:
    declined: str | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Problem:
    """Why a task has no result."""

    subject: str
    case: str
    reason: str
    is_failure: bool  # or else the contender merely declined the case


def problem_of(task: Task, outcome: Outcome) -> Problem | None:
    reason = outcome.failure or outcome.declined
    if reason is None:
        return None
    return Problem(task.contender.name, task.case.name, reason, outcome.failure is not None)


@dataclass(frozen=True)
class Ending:
    output: str  # the profiler's and the target's
    # Of the first tasks: fewer than all if the process died, and None if it never got going.
    outcomes: tuple[Outcome, ...] | None
    silent_s: float  # from the last outcome to the end


def run_under(profiler: Sequence[str | Path], job: Job, folder: Path) -> Ending:
    job_file = folder / "job.pickle"
    job_file.write_bytes(pickle.dumps(job))
    log = _log_of(job_file)
    log.unlink(missing_ok=True)
    command = [*profiler, sys.executable, "-P", "-m", f"{__package__}.target", job_file]
    # In a worker, since ending one ends all that it started.
    output = workers.run(_output_of, command, timeout_s=job.total_timeout_s)
    if not log.exists():
        return Ending(output, None, 0.0)
    outcomes = tuple(Outcome(**json.loads(line)) for line in log.read_text().splitlines())
    return Ending(output, outcomes, time.time() - log.stat().st_mtime)


def start_log(job_file: Path) -> None:
    _log_of(job_file).touch()


def append_outcome(job_file: Path, outcome: Outcome) -> None:
    with _log_of(job_file).open("a") as log:
        log.write(json.dumps(asdict(outcome)) + "\n")


def _log_of(job_file: Path) -> Path:
    return job_file.with_suffix(".jsonl")


def _output_of(command: Sequence[str | Path]) -> str:
    return subprocess.run(
        command,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    ).stdout

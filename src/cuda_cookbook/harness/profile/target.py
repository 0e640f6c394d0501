"""The program that a profiler runs: it makes each call once, inside a named range.

It takes a job's file, and a log that gets a line for each task. Only those calls lie between the
profiler's start and stop, so drawing inputs, compiling and warming up are not counted.
"""

import json
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.contenders.load import load, load_recipe
from cuda_cookbook.harness.profile.profiler import Job, Problem, Task
from cuda_cookbook.harness.workers.failure import WorkerFailed, from_exception

WARMUPS = 2


def main(job_file: Path, log: Path) -> None:
    job: Job = pickle.loads(job_file.read_bytes())
    torch.cuda.set_device(job.device)
    log.touch()
    for task in job.tasks:
        signal.setitimer(signal.ITIMER_REAL, job.timeout_s)  # ends the process, even in the driver
        try:
            problem = _attempt(job, task, _profiled_range)
        except WorkerFailed as failure:
            raise SystemExit(str(failure)) from None
        with log.open("a") as lines:
            lines.write(json.dumps(problem and astuple(problem)) + "\n")
        torch.cuda.empty_cache()  # a replay saves and restores all that is allocated
    signal.setitimer(signal.ITIMER_REAL, 0)


def trace(job: Job, file: Path) -> list[Problem | None]:
    """The same calls under torch.profiler, written as a Chrome trace."""
    torch.cuda.set_device(job.device)
    with torch.profiler.profile() as profiler:
        outcomes = [_attempt(job, task, torch.profiler.record_function) for task in job.tasks]
    profiler.export_chrome_trace(str(file))
    return outcomes


def _attempt(job: Job, task: Task, in_range: Callable[..., Any]) -> Problem | None:
    """Raises WorkerFailed where the process cannot go on, as after a fault on the GPU."""
    try:
        recipe = load_recipe(job.recipe)
        implementation = load(recipe, task.contender)
        arguments = draw_arguments(recipe, task.case, job.seed, job.device)
        for _ in range(WARMUPS):
            implementation(*arguments.args, **arguments.kwargs)
        torch.cuda.synchronize()
        with in_range(task.label):
            implementation(*arguments.args, **arguments.kwargs)
            torch.cuda.synchronize()
    except UnsupportedError as error:
        return task.problem(str(error) or "declined", is_failure=False)
    except (Exception, SystemExit) as error:
        failure = from_exception(error)
        if isinstance(failure, WorkerFailed) and failure.is_fatal:
            raise failure from None
        return task.problem(str(failure))
    return None


@contextmanager
def _profiled_range(label: str) -> Iterator[None]:
    # Unlike a pushed NVTX range, a started one also covers autograd's threads.
    handle = torch.cuda.nvtx.range_start(label)
    with torch.cuda.profiler.profile():
        try:
            yield
        finally:
            torch.cuda.nvtx.range_end(handle)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

"""The program that a profiler runs: it makes each call once, inside a named range.

It takes a job's file as its argument. Only those calls lie between the profiler's
start and stop, so drawing inputs, compiling and warming up are not counted.
"""

import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.contenders.load import load, load_recipe
from cuda_cookbook.harness.profile.job import Job, Outcome, Task, append_outcome, start_log
from cuda_cookbook.harness.workers.failure import WorkerFailed, from_exception

WARMUPS = 2


def main(job_file: Path) -> None:
    job: Job = pickle.loads(job_file.read_bytes())
    torch.cuda.set_device(job.device)
    start_log(job_file)
    for task in job.tasks:
        signal.setitimer(signal.ITIMER_REAL, job.timeout_s)  # ends the process, even in the driver
        try:
            append_outcome(job_file, _attempt(job, task, _profiled_range))
        except WorkerFailed as failure:
            raise SystemExit(str(failure)) from None
        torch.cuda.empty_cache()  # a replay saves and restores all that is allocated
    signal.setitimer(signal.ITIMER_REAL, 0)


def trace(job: Job, file: Path) -> tuple[Outcome, ...]:
    """The same calls under torch.profiler, written as a Chrome trace."""
    torch.cuda.set_device(job.device)
    with torch.profiler.profile() as profiler:
        outcomes = tuple(_attempt(job, task, torch.profiler.record_function) for task in job.tasks)
    profiler.export_chrome_trace(str(file))
    return outcomes


def _attempt(job: Job, task: Task, named_range: Callable[[str], AbstractContextManager]) -> Outcome:
    """Raises WorkerFailed where the process cannot go on, as after a fault on the GPU."""
    try:
        recipe = load_recipe(job.recipe)
        implementation = load(recipe, task.contender)
        arguments = draw_arguments(recipe, task.case, job.seed, job.device)
        for _ in range(WARMUPS):
            implementation(*arguments.args, **arguments.kwargs)
        torch.cuda.synchronize()
        with named_range(task.label):
            implementation(*arguments.args, **arguments.kwargs)
            torch.cuda.synchronize()
    except UnsupportedError as error:
        return Outcome(declined=str(error) or "declined")
    except (Exception, SystemExit) as error:
        failure = from_exception(error)
        if isinstance(failure, WorkerFailed) and failure.is_fatal:
            raise failure from None
        return Outcome(failure=str(failure))
    return Outcome()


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
    main(Path(sys.argv[1]))

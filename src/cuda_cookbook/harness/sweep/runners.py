"""Where a sweep's jobs run: on this machine's devices, or as a Slurm array."""

import logging
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from threading import Lock, Thread

from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.prebuild import build_each
from cuda_cookbook.harness.sweep.points import Job, run_job

log = logging.getLogger(__name__)

# `bench` limits each contender's time itself; this only ends a job that is stuck outside them.
JOB_TIMEOUT_S = 6 * 3600

JOB_MINUTES = 30
POLL_S = 5


@dataclass(frozen=True)
class LocalRunner:
    """Compiles all jobs at once, then has one worker for each device."""

    devices: tuple[str, ...]

    @property
    def place(self) -> object:
        """Points from another place are not resumed."""
        return sorted({describe_machine(device).gpu or "cpu" for device in self.devices})

    def __call__(self, jobs: Sequence[Job]) -> None:
        queue = _Queue(self._compile(jobs))
        # `bench` isolates the contenders, so with one device a worker would only add a wait.
        if len(self.devices) == 1:
            while job := queue.take(self.devices[0]):
                run_job(job, self.devices[0])
            return
        threads = [Thread(target=_work, args=(queue, d), daemon=True) for d in self.devices]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _compile(self, jobs: Sequence[Job]) -> list[Job]:
        """Drops the jobs that do not compile, and returns the others."""
        needs = [self._units(job) for job in jobs]
        if not any(needs):
            return list(jobs)
        find_nvcc()  # a missing compiler is no fault of any point
        for job, error in zip(jobs, build_each(needs), strict=True):
            if error:
                job.save((), error)
        return [job for job in jobs if not job.file.exists()]

    def _units(self, job: Job) -> list[Unit]:
        (subject,), cases = job.selection.subjects, job.selection.cases
        on_each = (replace(job.selection, device=device) for device in self.devices)
        return [unit for selection in on_each for unit in selection.units(subject, *cases)]


class _Queue:
    def __init__(self, jobs: list[Job]) -> None:
        self._pending, self._total, self._lock = jobs, len(jobs), Lock()

    def take(self, device: str) -> Job | None:
        with self._lock:
            gpu = describe_machine(device).gpu
            job = next((job for job in self._pending if job.gpu in (None, gpu)), None)
            if job:
                self._pending.remove(job)
                started = self._total - len(self._pending)
                log.info("[%d/%d] %s on %s", started, self._total, job.subject.label, device)
            return job


def _work(queue: _Queue, device: str) -> None:
    """One worker takes job after job. If it dies, its job is lost and a new one carries on."""
    while job := queue.take(device):
        try:
            with workers.Worker() as worker:
                while job:
                    worker.call(run_job, job, device, timeout_s=JOB_TIMEOUT_S)
                    job = queue.take(device)
        except CookbookError as error:
            log.warning("A job on %s was lost: %s", device, error)


@dataclass(frozen=True)
class SlurmRunner:
    """One array, through submitit. The nodes must share this folder."""

    device: str  # "cuda" or "cpu"
    options: Mapping[str, str]  # sbatch's long options, without the dashes

    def __post_init__(self) -> None:
        if not find_spec("submitit"):
            raise UnavailableError("--slurm needs submitit: pip install 'cuda-cookbook[cluster]'")
        if not shutil.which("sbatch"):
            raise UnavailableError("--slurm needs Slurm, and sbatch is not on the path")

    @property
    def place(self) -> object:
        """Not the options: a sweep resumes with a longer time limit or another partition."""
        return ["slurm", self.device]

    def __call__(self, jobs: Sequence[Job]) -> None:
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        logs = jobs[0].file.parent / "slurm"
        executor = submitit.SlurmExecutor(logs)
        gpus = {} if self.device == "cpu" else {"gres": "gpu:1"}
        executor.update_parameters(
            job_name="cookbook-sweep",
            time=JOB_MINUTES,
            additional_parameters={**gpus, **self.options},
        )
        try:
            submitted = executor.map_array(_run_on_node, jobs, [self.device] * len(jobs))
        except (FailedJobError, FailedSubmissionError) as error:
            raise CookbookError(f"Slurm refused the jobs: {error}") from None
        array = submitted[0].job_id.partition("_")[0]
        log.info("Slurm job %s has %d points; its logs are in %s", array, len(jobs), logs)
        try:
            _wait(array, jobs)
        except KeyboardInterrupt:
            subprocess.run(["scancel", array], check=False)
            raise


def _run_on_node(job: Job, device: str) -> None:
    # submitit outlives a cancellation, and would then blame the point for its killed workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    run_job(job, device)


def _wait(array: str, jobs: Sequence[Job]) -> None:
    finished = 0
    while finished < len(jobs) and _is_queued(array):
        time.sleep(POLL_S)
        if (now := sum(job.file.exists() for job in jobs)) > finished:
            finished = now
            log.info("[%d/%d] finished", finished, len(jobs))


def _is_queued(array: str) -> bool:
    """submitit asks sacct, which knows nothing on a cluster that keeps no accounts."""
    squeue = subprocess.run(
        ["squeue", "--noheader", "--jobs", array], capture_output=True, text=True, check=False
    )
    if squeue.returncode:  # a busy controller may not answer; a forgotten job has ended
        return "Invalid job id" not in squeue.stderr
    return bool(squeue.stdout.strip())


# A call returns when every job has saved its point or has died.
Runner = LocalRunner | SlurmRunner

"""Runs jobs as one Slurm array, through submitit. The nodes must share this folder."""

import logging
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.harness.sweep.job import Job, run_job

log = logging.getLogger(__name__)

JOB_MINUTES = 30
POLL_S = 5


@dataclass(frozen=True)
class SlurmRunner:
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

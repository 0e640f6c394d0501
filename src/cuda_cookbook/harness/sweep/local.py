"""Runs a sweep's jobs on this machine's devices."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Lock, Thread

from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.prebuild import build_each
from cuda_cookbook.harness.sweep.points import Job, Losses, run_job

log = logging.getLogger(__name__)

# `bench` limits each contender's time itself; this only ends a job that is stuck outside them.
JOB_TIMEOUT_S = 6 * 3600


@dataclass(frozen=True)
class LocalRunner:
    """Compiles all jobs at once, then has one worker for each device."""

    devices: tuple[str, ...]

    @property
    def place(self) -> object:
        """Points from another place are not resumed."""
        return sorted({describe_machine(device).gpu or "cpu" for device in self.devices})

    def __call__(self, jobs: Sequence[Job]) -> Losses:
        queue = _Queue(self._compile(jobs))
        # `bench` isolates the contenders, so with one device a worker would only add a wait.
        if len(self.devices) == 1:
            while job := queue.take(self.devices[0]):
                run_job(job, self.devices[0])
            return {}
        lost: Losses = {}
        threads = [Thread(target=_work, args=(queue, d, lost), daemon=True) for d in self.devices]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return lost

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


def _work(queue: _Queue, device: str, lost: Losses) -> None:
    """One worker takes job after job. If it dies, its job is lost and a new one carries on."""
    while job := queue.take(device):
        try:
            with workers.Worker() as worker:
                while job:
                    worker.call(run_job, job, device, timeout_s=JOB_TIMEOUT_S)
                    job = queue.take(device)
        except CookbookError as error:
            if job:
                lost[job.file] = f"on {device}: {error}"

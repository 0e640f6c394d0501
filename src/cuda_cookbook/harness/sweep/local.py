"""Runs jobs on this machine: compiles them all at once, then one worker for each device."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock, Thread

from cuda_cookbook.build.builder import BuildError, try_build
from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.contenders.load import load_recipe, units
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.sweep.job import Job, run_job

log = logging.getLogger(__name__)

# `bench` limits each contender's time itself; this only ends a job that is stuck outside them.
JOB_TIMEOUT_S = 6 * 3600


@dataclass(frozen=True)
class LocalRunner:
    devices: tuple[str, ...]

    @property
    def place(self) -> object:
        return sorted({describe_machine(device).gpu or "cpu" for device in self.devices})

    def __call__(self, jobs: Sequence[Job]) -> None:
        queue = _Queue(self._compile(jobs))
        if (
            len(self.devices) == 1
        ):  # `bench` isolates the contenders; a worker would only add a wait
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
        built = try_build(unit for needed in needs for unit in needed)
        for job, needed in zip(jobs, needs, strict=True):
            errors = [built[unit] for unit in needed if isinstance(built[unit], BuildError)]
            if errors:
                job.save((), str(errors[0]))
        return [job for job in jobs if not job.file.exists()]

    def _units(self, job: Job) -> set[Unit]:
        recipe = load_recipe(job.recipe)
        capabilities = {describe_machine(device).capability for device in self.devices}
        return {
            unit
            for capability in filter(None, capabilities)
            for case in job.cases
            for unit in units(recipe, job.contender, case, capability)
        }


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

"""Compiles an answer, and has a worker process put it through its exercise's probes."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from cuda_cookbook.build.builder import build, build_shim
from cuda_cookbook.build.plan import default_architectures
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness import workers
from cuda_cookbook.lab import answers
from cuda_cookbook.lab.examiner import PROBES, Examiner
from cuda_cookbook.lab.exercises import Exercise
from cuda_cookbook.runtime.kernel import capability_of

log = logging.getLogger(__name__)

BUILD_TIMEOUT_S = 300.0
PROBE_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class Grade:
    verdict: Literal["passed", "failed", "compiled"]  # "compiled": there was no GPU to run it on
    passed: tuple[str, ...] = ()  # the probes' titles
    failure: str | None = None
    hint: str | None = None
    times_us: dict[str, float] = field(default_factory=dict)


def grade(exercise: Exercise, file: Path, device: str) -> Grade:
    file = file.absolute()
    capability = default_architectures()[0] if device == "cpu" else capability_of(device)
    with TemporaryDirectory() as scratch, workers.Worker() as worker:
        try:
            source = file
            if exercise.is_python:
                source = Path(scratch, f"{file.stem}.cu")
                worker.call(answers.extract_cuda, file, source, timeout_s=BUILD_TIMEOUT_S)
            # load_inline compiles a Python answer again, but this names the line of an error.
            build(answers.units(exercise, source, capability).values())
        except CookbookError as error:
            return Grade("failed", failure=str(error))
        if device == "cpu":
            return Grade("compiled")
        build_shim()
        log.info("grading %s", file.name)
        worker.host(Examiner, exercise, file, device, Path(scratch))
        worker.result(BUILD_TIMEOUT_S)
        return _examine(exercise, worker)


def _examine(exercise: Exercise, worker: workers.Worker) -> Grade:
    passed: tuple[str, ...] = ()
    for number, probe in enumerate(PROBES[exercise.name]):
        try:
            finding = worker.call(Examiner.probe, number, timeout_s=PROBE_TIMEOUT_S)
        except CookbookError as error:  # a hang, a fault or an exception
            finding = f"it {error}", None
        if finding:
            symptom, hint = finding
            return Grade("failed", passed, f"{probe.title}: {symptom}", hint or probe.hint)
        passed += (probe.title,)
    times_us = worker.call(Examiner.times_us, timeout_s=PROBE_TIMEOUT_S)
    return Grade("passed", passed, times_us=times_us)

"""Runs calls under a profiler, many in one process: its start costs more than most kernels."""

import json
import os
import pickle
import platform
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from cuda_cookbook.build.toolchain import Tool, find_tool
from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.profile.pages import Launch, parse_raw_page
from cuda_cookbook.results.metrics import COUNTERS, counter_names

START_TIMEOUT_S = 120  # for the profiler to attach, and for torch to import

READ_TIMEOUT_S = 300

WSL_PERMISSION = (
    "In Windows, enable the NVIDIA Control Panel's developer settings, and allow all users access "
    "to the GPU's performance counters; sudo does not help"
)
LINUX_PERMISSION = (
    "Run as root, or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in "
    "/etc/modprobe.d/nvidia.conf and reboot. In Docker add `--cap-add SYS_ADMIN`"
)

# A phrase of ncu's, and what to do about it. The first that occurs counts.
REFUSALS = {
    "unavailable or the user does not have permission": (
        "another tool holds the GPU's counters, or this user may not read them. Stop the tool "
        "(for DCGM: `dcgmi profile --pause`). For the permission: {permission}"
    ),
    "ERR_NVGPUCTRPERM": (
        "this user may not read the GPU's counters (ERR_NVGPUCTRPERM). {permission}"
    ),
    "driver resource was unavailable": (
        "another tool holds the GPU's counters. Stop it (for DCGM: `dcgmi profile --pause`)"
    ),
    "Multi-Process Server": (
        "Nsight Compute cannot profile this program under MPS. Use a GPU without it, or stop it "
        "with `echo quit | nvidia-cuda-mps-control`"
    ),
    "Windows Subsystem for Linux": (
        "under WSL2, Nsight Compute needs an up-to-date Windows and a driver of 525 or later, "
        f"installed in Windows. {WSL_PERMISSION}"
    ),
    "--list-chips": "this Nsight Compute does not know the GPU. Use a newer ncu",
    "Profiling is not supported": "{line} `cookbook profile --timeline` needs no counters",
    "failed to connect to the CUDA driver": (
        "Nsight Compute cannot reach the driver. Take CUDA's stubs folder off LD_LIBRARY_PATH"
    ),
    "driver is not compatible": "the driver is too old for this Nsight Compute. Use an older ncu",
    "Failed to initialize the profiler": (
        "Nsight Compute cannot start here; sandboxed containers such as gVisor hide the counters. "
        "`cookbook profile --timeline` needs none"
    ),
}

_QUOTED_OUTPUT = 600


@dataclass(frozen=True)
class Problem:
    """Why a task has no result."""

    subject: str
    case: str
    reason: str
    is_failure: bool  # or else the contender merely declined the case


@dataclass(frozen=True)
class Task:
    contender: Contender
    case: Case
    label: str  # of its NVTX range

    def problem(self, reason: str, *, is_failure: bool = True) -> Problem:
        return Problem(self.contender.name, self.case.name, reason, is_failure)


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
class Ending:
    output: str  # the profiler's and the target's
    # Of the first tasks: fewer than all if the process died, and None if it never got going.
    outcomes: list[Problem | None] | None
    silent_s: float  # from the last outcome to the end


def run_under(profiler: Sequence[str | Path], job: Job, folder: Path) -> Ending:
    """`folder` is a `scratch_folder`."""
    job_file, log = folder / "job.pickle", folder / "outcomes.jsonl"
    job_file.write_bytes(pickle.dumps(job))
    log.unlink(missing_ok=True)
    command = [*profiler, sys.executable, "-P", "-m", f"{__package__}.target", job_file, log]
    variables = {"TMPDIR": str(folder)}
    output, _ = workers.run(
        workers.output_of, command, b"", variables, timeout_s=job.total_timeout_s
    )
    if not log.exists():
        return Ending(output, None, 0.0)
    outcomes = [
        found and Problem(*found) for found in map(json.loads, log.read_text().splitlines())
    ]
    return Ending(output, outcomes, time.time() - log.stat().st_mtime)


def find_ncu() -> Tool:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    installed = sorted(Path("/opt/nvidia/nsight-compute").glob("*/ncu"), reverse=True)
    for name in ("ncu", toolkit / "bin/ncu", *installed):
        if ncu := find_tool(str(name)):
            return ncu
    raise UnavailableError(
        "Nsight Compute (ncu) was not found, or does not start. It comes with the CUDA toolkit and "
        "as conda-forge's nsight-compute; put it on PATH. `cookbook profile --timeline` needs none"
    )


def explain_refusal(output: str) -> str | None:
    errors = [line for line in output.splitlines() if line.startswith("==ERROR==")]
    permission = WSL_PERMISSION if "microsoft" in platform.release().lower() else LINUX_PERMISSION
    for (phrase, fix), line in product(REFUSALS.items(), errors):
        if phrase in line:
            return fix.format(permission=permission, line=line.removeprefix("==ERROR== "))
    return None


def source_page(ncu: Tool, report: Path, launch: int) -> str:
    one_launch = (f"--launch-skip={launch}", "--launch-count=1")
    return _read(ncu, report, "--page=source", "--print-source=cuda,sass", *one_launch)


def _read(ncu: Tool, report: Path, *flags: str) -> str:
    done = subprocess.run(
        [ncu.path, "--config-file=off", "--import", report, "--csv", *flags],
        env={**os.environ, "LC_ALL": "C"},  # other locales write decimal commas
        capture_output=True,
        text=True,
        errors="replace",
        timeout=READ_TIMEOUT_S,
        check=False,
    )
    if done.returncode:
        raise CookbookError(f"ncu cannot read its report: {(done.stdout + done.stderr)[-500:]}")
    return done.stdout


@dataclass(frozen=True)
class Collection:
    """What to collect."""

    capability: Capability
    cold: bool
    full: bool = False
    source: bool = False
    duration_only: bool = False

    def flags(self, ncu_version: str | None = None) -> list[str]:
        every = counter_names(self.capability, ncu_version)
        names = [COUNTERS["duration_us"]] if self.duration_only else every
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
class Capture:
    report: Path
    launches: list[Launch]
    outcomes: dict[str, Problem | None]  # by the task's label

    def launches_of(self, task: Task) -> list[Launch]:
        return [launch for launch in self.launches if launch.label == task.label]

    def problem_of(self, task: Task) -> Problem | None:
        if self.outcomes[task.label] or self.launches_of(task):
            return self.outcomes[task.label]
        return task.problem("it launched no kernel", is_failure=False)


def collect(ncu: Tool, job: Job, collection: Collection, folder: Path) -> Capture:
    """A task that ends the process is left out, and the others run again in a new one."""
    report = folder / "report.ncu-rep"
    flags = collection.flags(ncu.version)
    command = [str(ncu.path), *flags, "--force-overwrite", "--export", str(report)]
    outcomes: dict[str, Problem | None] = {}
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
        outcomes[culprit.label] = culprit.problem(_cause_of_death(ending, job))
        job = replace(job, tasks=tuple(task for task in job.tasks if task is not culprit))
    page = _read(ncu, report, "--page=raw", "--print-units=base") if report.exists() else ""
    return Capture(report, parse_raw_page(page), outcomes)


def _cause_of_death(ending: Ending, job: Job) -> str:
    if ending.silent_s >= job.timeout_s:
        return f"hung: no answer within the time limit of {job.timeout_s:g} s"
    reasons = [line for line in ending.output.splitlines() if not line.startswith("==PROF==")]
    return "ended the process: " + "\n".join(reasons).strip()[-_QUOTED_OUTPUT:]

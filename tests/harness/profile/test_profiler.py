"""Scripts stand in for ncu here, since its refusals cannot be provoked, and there may be no GPU."""

import sys
from dataclasses import replace

import pytest

from cuda_cookbook.build.toolchain import Tool
from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import UnavailableError
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.profile import profiler
from cuda_cookbook.harness.profile.profiler import Collection, Job, Task, collect

TASK = Task(Contender("baseline", "torch"), Case("one", {}), "label")
JOB = Job(RecipeRef("add"), (TASK,), seed=0, device="cuda:0", timeout_s=5)
UNSUPPORTED = "Profiling is not supported on device 0"


@pytest.mark.parametrize(
    ("says", "advice"),
    [
        ("ERR_NVGPUCTRPERM - The user does not have permission", "RestrictProfilingToAdminUsers=0"),
        ("Failed to initialize the profiler: LibraryNotLoaded", "--timeline"),
        ("Profiling is not supported with Multi-Process Server (MPS) enabled", "mps-control"),
        (f"{UNSUPPORTED} as it uses the Windows Subsystem for Linux (WSL).", "driver of 525"),
        (f"{UNSUPPORTED} as it is part of an active SLI group.", "SLI group. `cookbook profile"),
        (f"{UNSUPPORTED}. To find out supported GPUs refer --list-chips option.", "a newer ncu"),
        (
            "Profiling failed because a driver resource was unavailable or the user does not have "
            "permission. See https://developer.nvidia.com/ERR_NVGPUCTRPERM",
            "dcgmi.*permission",
        ),
        ("Something new", "could not start the program:\n==ERROR== Something new"),
    ],
)
def test_a_refusal_says_what_to_do(tmp_path, monkeypatch, says, advice):
    script = tmp_path / "ncu"
    script.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo 2025.3.1 && exit\necho "==ERROR== {says}"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(UnavailableError, match=advice):
        collect(profiler.find_ncu(), JOB, Collection((9, 0), cold=True), tmp_path)


def test_under_wsl_the_permission_is_given_in_windows(monkeypatch):
    monkeypatch.setattr("platform.release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    advice = profiler.explain_refusal("==ERROR== ERR_NVGPUCTRPERM - The user does not have")
    assert "Control Panel" in advice and "modprobe" not in advice


DIES_ON_ONE_TASK = """
import json, pathlib, pickle, sys

job_file, log = map(pathlib.Path, sys.argv[-2:])
log.touch()
for task in pickle.loads(job_file.read_bytes()).tasks:
    if task.label == "bad":
        sys.exit("an illegal address")
    outcome = ["torch", "one", "too big", False] if task.label == "shy" else None
    print(json.dumps(outcome), file=log.open("a"), flush=True)
"""


def test_a_task_that_ends_the_process_fails_alone(tmp_path):
    script = tmp_path / "ncu"
    script.write_text(f"#!{sys.executable}{DIES_ON_ONE_TASK}")
    script.chmod(0o755)
    tasks = tuple(replace(TASK, label=label) for label in ("shy", "bad", "last"))
    job = replace(JOB, tasks=tasks)
    capture = collect(Tool(script, "", ""), job, Collection((9, 0), cold=True), tmp_path)
    assert [(p.reason, p.is_failure) for p in map(capture.problem_of, tasks)] == [
        ("too big", False),
        ("ended the process: an illegal address", True),
        ("it launched no kernel", False),
    ]


def test_a_missing_ncu_says_where_to_get_it(monkeypatch):
    monkeypatch.setattr(profiler, "find_tool", lambda name: None)
    with pytest.raises(UnavailableError, match="CUDA toolkit"):
        profiler.find_ncu()

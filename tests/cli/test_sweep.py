"""Whole sweeps of real candidates, through the command line."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cuda_cookbook.results.tracking import local

PYTHON_CANDIDATE = """
import time

def add(a, b, pause_ms):
    if pause_ms == "wrong":
        return a - b
    if pause_ms:
        time.sleep(pause_ms / 1000)
    return a + b
"""
QUICK = "bench: {warmups: 1, samples: 10, processes: 2}"


@pytest.fixture
def folder(tmp_path, empty_index):
    folder = empty_index(tmp_path / "my sweép")
    (folder / "params.yaml").write_text(QUICK)
    (folder / "mine.py").write_text(PYTHON_CANDIDATE)
    return folder


def start(folder, *arguments):
    command = [sys.executable, "-m", "cuda_cookbook", "sweep", "add", "--json", *arguments]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, start_new_session=True)


def finish(process):
    result = json.loads(process.communicate()[0])
    assert process.returncode == 0, result
    return result


def finished_points(folder):
    return {file: file.read_text() for file in folder.glob(".cookbook/sweeps/*/search-*.json")}


def killed_and_resumed(folder, arguments, kill_after):
    process = start(folder, *arguments)
    while len(finished_points(folder)) < kill_after:
        assert process.poll() is None
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    before = finished_points(folder)
    result = finish(start(folder, *arguments))
    after = finished_points(folder)
    assert len(before) < len(after)
    assert before.items() <= after.items()  # one that was measured again would have changed
    return result, len(after)


def stages_in_mlflow(folder):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{folder / local.DATABASE}")
    runs = client.search_runs([client.get_experiment_by_name("add").experiment_id])
    return sorted(run.data.tags["stage"] for run in runs)


PYTHON_SWEEP = ("--candidate", "mine.py:add", "--device", "cpu", "--leaders", "2")
PYTHON_SWEEP += ("--set", "pause_ms=3,wrong,0,6")


def assert_finds_the_quick_point(result):
    assert [point["overrides"] for point in result["dropped"]] == [{"pause_ms": "wrong"}]
    assert len(result["search"][0]["points"]) == 3
    assert result["final"][0]["points"][0]["overrides"] == {"pause_ms": 0}


def test_a_killed_sweep_resumes_with_no_point_lost_or_repeated(folder):
    result, points = killed_and_resumed(folder, PYTHON_SWEEP, kill_after=2)
    assert points == 4
    assert_finds_the_quick_point(result)
    assert stages_in_mlflow(folder) == 2 * ["final"] + 4 * ["search"]


@pytest.mark.skipif(
    not os.environ.get("COOKBOOK_TEST_SLURM"), reason="set COOKBOOK_TEST_SLURM=1 to submit jobs"
)
def test_the_same_sweep_runs_on_slurm(folder):
    assert_finds_the_quick_point(finish(start(folder, *PYTHON_SWEEP, "--slurm")))


@pytest.mark.gpu
def test_a_killed_sweep_of_a_cuda_candidate_resumes(folder):
    source = Path(__file__).parents[2] / "examples" / "tunable_add.cu"
    grid = ("--set", "threads=64,128,256,512", "--set", "items=1,2,4")
    arguments = ("--candidate", str(source), "--only", "2^20", "--leaders", "1", "--all-gpus")
    result, points = killed_and_resumed(folder, (*arguments, *grid), kill_after=6)
    assert points == len(result["search"][0]["points"]) == 12
    assert stages_in_mlflow(folder) == ["final"] + 12 * ["search"]

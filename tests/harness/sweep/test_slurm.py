"""The real submitit, over scripts that stand in for Slurm's commands."""

import pytest

from cuda_cookbook.cli.main import run
from cuda_cookbook.harness.sweep import slurm

pytest.importorskip("submitit")

SLOW = """
import os, time

def add(a, b, tile):
    open("running", "w").close()
    time.sleep(600)
"""
# The job reaches its time limit as soon as the candidate runs. It has ended when `over` exists.
COMMANDS = {
    "sbatch": """cp "$1" script
        (SLURM_JOB_ID=7 bash "$1"; touch over) >/dev/null 2>&1 &
        echo Submitted batch job 7""",
    "srun": """log=${5/\\%t/0}; log=${log/\\%j/7}; shift 5
        "$@" 2>"$log" &
        while [ ! -e running ] && kill -0 $!; do sleep 0.1; done
        kill -USR2 $!; sleep 0.5; kill -TERM $!; wait
        echo "slurmstepd: error: *** JOB 7 ON n CANCELLED AT 12:00 DUE TO TIME LIMIT ***" >>"$log"
        """,
    "squeue": "[ -e over ] || echo '7 gpu cookbook PD 0:00 1 (PartitionTimeLimit)'",
    "scontrol": "touch requeued",
}


def test_a_job_that_reaches_its_time_limit_ends_the_sweep_with_the_reason(
    tmp_path, monkeypatch, capsys, caplog, empty_index
):
    for name, text in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}")
        (tmp_path / name).chmod(0o755)
    folder = empty_index(tmp_path / "100%jobs")
    (folder / "mine.py").write_text(SLOW)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("COOKBOOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(slurm, "POLL_S", 0.1)
    monkeypatch.chdir(folder)
    sweep = ["sweep", "add", "--candidate", "mine.py:add", "--device", "cpu", "--set", "tile=1"]
    assert run([*sweep, "--slurm", "--sbatch", "time=10"]) == 1
    assert "it reached its time limit (time=10)" in capsys.readouterr().out
    assert (folder / "running").exists() and not (folder / "requeued").exists()
    assert "USR2" not in (folder / "script").read_text()
    assert caplog.text.count("PartitionTimeLimit") == 1

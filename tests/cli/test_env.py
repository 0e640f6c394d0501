import json
import os
import subprocess
import sys

import pytest
import torch

from cuda_cookbook.cli.main import run
from cuda_cookbook.harness import environment


def checks_in(output):
    return {check["check"]: check for check in json.loads(output)["checks"]}


def test_a_working_machine_passes_and_compiles_a_kernel(capsys):
    assert run(["env", "--json"]) == 0
    checks = checks_in(capsys.readouterr().out)
    assert checks["compile a kernel"]["state"] == "ok"
    assert "measured on" in checks["our timings"]["detail"]
    assert checks["run it"]["state"] == ("ok" if torch.cuda.is_available() else "missing")


def test_a_missing_compiler_fails_with_its_remedy(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "cuda_cookbook", "env", "--json"],
        env={**os.environ, "CUDA_HOME": str(tmp_path)},
        capture_output=True,
    )
    assert done.returncode == 1
    nvcc = checks_in(done.stdout)["nvcc"]
    assert nvcc["state"] == "failed"
    assert "pip install" in nvcc["detail"]


@pytest.mark.parametrize(
    ("release", "state", "words"),
    [
        ("6.6.87.2-microsoft-standard-WSL2", "ok", "WSL2 on"),
        ("4.4.0-19041-Microsoft", "failed", "wsl --set-version"),
    ],
)
def test_wsl2_is_supported_and_wsl1_is_not(monkeypatch, capsys, release, state, words):
    monkeypatch.setattr("platform.release", lambda: release)
    run(["env", "--json"])
    system = checks_in(capsys.readouterr().out)["system"]
    assert system["state"] == state
    assert words in system["detail"]


@pytest.mark.parametrize(
    ("cards", "state", "words"),
    [
        ([(9, 0)], "ok", "have been measured on Hopper"),
        ([(9, 0), (8, 9)], "missing", "no kernel of ours has been measured on Ada"),
        ([(13, 0)], "missing", "no kernel of ours has been measured on sm_130"),
    ],
)
def test_it_says_whether_our_kernels_were_measured_on_this_architecture(
    monkeypatch, cards, state, words
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    finding = environment.examine("our timings", environment._our_timings)
    assert finding.state == state and words in finding.detail

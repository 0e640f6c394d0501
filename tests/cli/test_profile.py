import json
from pathlib import Path

import pytest

from cuda_cookbook.cli import main
from cuda_cookbook.results.receipts.store import read_receipts

CANDIDATES = """
import os

def two_kernels(a):
    return (a * 1).T.contiguous()

def crashes(a):
    os.abort()

def declines(a):
    raise NotImplementedError("too big")
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("flags", [(), ("--timeline",)])
def test_on_a_cpu_it_is_skipped(flags, capsys):
    assert main.run(["profile", "add", "--device", "cpu", *flags]) == 2
    assert "needs a GPU" in capsys.readouterr().err


def test_a_timeline_takes_no_flag_for_counters(capsys):
    assert main.run(["profile", "add", "--timeline", "--source"]) == 1
    assert "leave out" in capsys.readouterr().err


@pytest.mark.gpu
def test_a_candidate_that_crashes_fails_alone(capsys):
    Path("mine.py").write_text(CANDIDATES)
    flags = [f"--candidate=mine.py:{name}" for name in ("crashes", "declines", "two_kernels")]
    code = main.run(["profile", "transpose:tiled", *flags, "--source", "--out=out.json"])
    if code == 2:
        pytest.skip(capsys.readouterr().err)
    tiled, mine = (receipt.cases[0] for receipt in read_receipts(Path("out.json")))
    assert code == 1
    assert tiled.diagnosis.limit == "bank-conflicts"
    assert any("tile" in hot.source and hot.sass for hot in tiled.hot_lines)
    assert sum(kernel.launches for kernel in mine.kernels) == 2
    assert Path("out.ncu-rep").stat().st_size > 0


@pytest.mark.gpu
def test_a_timeline_names_the_call(capsys):
    assert main.run(["profile", "add:torch", "--timeline", "--json"]) == 0
    file = Path(json.loads(capsys.readouterr().out)["timeline"])
    assert file.suffix == ".nsys-rep" or "torch on 2^24" in file.read_text()

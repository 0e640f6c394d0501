import json

import pytest

from cuda_cookbook.cli.main import run
from cuda_cookbook.results.receipts.store import read_receipts


@pytest.fixture
def folder(tmp_path, monkeypatch):
    here = tmp_path / "mes résultats"
    here.mkdir()
    (here / "params.yaml").write_text("bench: {processes: 2, samples: 10, warmups: 2}")
    (here / "mine.py").write_text(
        "print('loading')\ndef right(a, b): return a + b\ndef wrong(a, b): return a - b\n"
    )
    monkeypatch.chdir(here)
    return here


BENCH = ["bench", "add", "--only", "2^10", "--device", "cpu", "--candidate", "mine.py:right"]


def test_a_wrong_candidate_exits_1_and_the_right_one_is_still_shown(folder, capsys):
    assert run([*BENCH, "--candidate", "mine.py:wrong"]) == 1
    text = capsys.readouterr().out
    assert "×" in next(line for line in text.splitlines() if "mine.py:right" in line)
    assert "mine.py:wrong FAILED" in text
    assert "no kernel of ours ran" in text


def test_json_is_what_the_file_holds(folder, capfd):
    assert run([*BENCH, "--json", "--out", "a b/new.json"]) == 0
    assert json.loads(capfd.readouterr().out) == json.loads((folder / "a b/new.json").read_text())
    names = [receipt.subject.name for receipt in read_receipts(folder / "a b/new.json")]
    assert names == ["mine.py:right", "torch"]


def test_cases_that_are_never_timed_are_refused_with_the_reason(folder, capsys):
    assert run(["bench", "add", "--only", "one", "--device", "cpu"]) == 1
    assert "edge" in capsys.readouterr().err


def test_a_candidate_that_drops_the_last_tile_fails_though_every_timed_size_is_round(
    folder, capsys
):
    (folder / "tail.py").write_text(
        "def run(a, b):\n"
        "    out = (a + b).contiguous()\n"
        "    out.view(-1)[out.numel() // 256 * 256 :] = 0\n"
        "    return out\n"
    )
    assert run(["bench", "add", "--device", "cpu", "--candidate", "tail.py:run"]) == 1
    assert "tail.py:run FAILED" in capsys.readouterr().out

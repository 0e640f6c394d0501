"""What becomes of the output where stdout or stderr is not a UTF-8 terminal."""

import json
import os
import subprocess
import sys

import pytest

from cuda_cookbook.results.receipts.store import write_receipts


def cookbook(words, folder=None, **variables):
    command = ["bash", "-c", f'"$0" -m cuda_cookbook {words}', sys.executable]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)


@pytest.fixture
def timings(tmp_path, bench_receipt):
    for name, median_us in (("old", 100), ("new", 80)):
        write_receipts([bench_receipt({512: median_us})], tmp_path / f"{name}.json")
    return tmp_path


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_leaves_early_causes_no_traceback(flags):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "cuda_cookbook", "list", *flags]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_ascii_stdout_gets_the_whole_output(timings):
    done = cookbook("compare new.json old.json", timings, PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, b"")
    assert all(words in done.stdout.decode("ascii") for words in ("old us", "Verdict: improved"))


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("compare new.json old.json >/dev/full", 0),
        ("compare old.json new.json --json >/dev/full", 1),
        ("compare new.json old.json >&-", 0),
        ("list --json >/dev/full", 1),
        ("list >&-", 0),
        ("--help >/dev/full", 1),
    ],
)
def test_a_full_or_closed_stdout_gives_one_line_and_leaves_the_gates_verdict(timings, words, code):
    done = cookbook(words, timings)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == code and "stdout cannot be written" in line


@pytest.mark.parametrize("redirection", ["2>/dev/full", "<&- 2>&-"])
def test_a_candidate_that_prints_passes_whatever_became_of_stderr(tmp_path, redirection):
    (tmp_path / "mine.py").write_text(
        "def f(a, b):\n    print('\\u03c0', flush=True); return a + b"
    )
    fuzz = "fuzz add --candidate mine.py:f --only one --device cpu --json"
    done = cookbook(f"{fuzz} {redirection}", tmp_path, PYTHONIOENCODING="ascii")
    assert done.returncode == 0 and json.loads(done.stdout)["passed"]


def test_the_command_that_is_printed_for_an_odd_name_runs(tmp_path):
    (folder := tmp_path / os.fsdecode(b"a%20b 'q\" ?\xff")).mkdir()
    name = os.fsdecode(b"-caf\xe9 %h?.py")
    done = cookbook('new add -- "$NAME"', folder, NAME=name, PYTHONIOENCODING="utf-8")
    fuzz = os.fsdecode(done.stdout.splitlines()[1]).strip().removeprefix("cookbook")
    done = cookbook(f'{fuzz} --only one --device cpu --out="$NAME.json"', folder, NAME=name)
    assert done.returncode == 0, done.stderr
    assert json.loads((folder / f"{name}.json").read_bytes())["passed"]

"""`--out` loses no file of the user's, and a failed write loses no result."""

import json
import os
from pathlib import Path

import pytest

from cuda_cookbook.cli.main import run
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.saving import checked_out, checked_profile_out, saved
from cuda_cookbook.results.receipts.store import from_document, read_receipts, write_receipts

FILES = {
    "mine.py": "def f(a, b, **overrides): return a + b",
    "params.yaml": "bench: {processes: 2, samples: 10, warmups: 1, resamples: 100}",
    "tile.cuh": "constexpr int kTile = 4;",
    "__init__.py": "",
    "notes.json": '{"format_version": 1, "kind": ["notes"]}',
    "cut.json": '{"format_version": 1, "kind": "ben',
}
MINE = ["add", "--candidate", "mine.py:f", "--only", "2^10", "--device", "cpu"]
COMMANDS = {
    "fuzz": ["fuzz", *MINE],
    "bench": ["bench", *MINE],
    "profile": ["profile", *MINE],
    "sweep": ["sweep", *MINE, "--set", "tile=1"],
    "calibrate": ["calibrate", "--device", "cpu", "--part", "isolation"],
    "build": ["build", "add:one-per-thread", "--only", "cpu"],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("link.json").symlink_to("mine.py")
    Path("hard.json").hardlink_to("mine.py")
    Path("here").symlink_to(".")
    yield tmp_path
    assert {name: Path(name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_a_source_before_it_runs(command, capsys):
    assert run([*COMMANDS[command], "--out", "mine.py"]) == 1
    output = capsys.readouterr()
    assert output.err.startswith("cookbook: mine.py: ") and not output.out


@pytest.mark.parametrize(
    "name", [*FILES, "link.json", "hard.json", "here/mine.py", "new/../mine.py", "mine.py/x", "."]
)
def test_what_is_no_receipt_is_refused_under_any_name(name):
    with pytest.raises(CookbookError, match=r"no receipt|folder"):
        checked_out(Path(name))


def test_receipts_empty_files_and_streams_are_written_to(bench_receipt):
    receipt = bench_receipt({512: 50})
    write_receipts([receipt, receipt], Path("earlier.json"))
    Path("latest.json").symlink_to("earlier.json")
    Path("empty").touch()
    reader, writer = os.pipe()
    for name in ("latest.json", "empty", "-new/%h?.json", os.devnull, f"/dev/fd/{writer}"):
        saved(None, [receipt], checked_out(Path(name)))
    os.close(writer)
    for name in ("earlier.json", "empty", "-new/%h?.json", f"/dev/fd/{reader}"):
        assert read_receipts(Path(name)) == [receipt]
    os.close(reader)


def test_a_profile_replaces_only_the_report_that_it_put_beside_its_receipts(bench_receipt):
    out, report = Path("mine.json"), Path("mine.ncu-rep")
    report.write_bytes(b"NVR\0 from the user's own run of ncu")
    with pytest.raises(CookbookError, match=r"mine\.ncu-rep"):
        checked_profile_out(out)
    write_receipts([bench_receipt({512: 50})], out)
    assert checked_profile_out(out) == out
    report.write_text("notes")
    with pytest.raises(CookbookError, match=r"mine\.ncu-rep"):
        checked_profile_out(out)
    with pytest.raises(CookbookError, match="both"):
        checked_profile_out(Path("new.ncu-rep"))


@pytest.mark.parametrize(
    ("command", "words"), [("fuzz", "passed"), ("sweep", "Best: "), ("calibrate", "Isolation on")]
)
def test_a_finished_run_is_shown_though_the_disk_is_full(command, words, capsys, empty_index):
    empty_index(Path.cwd())
    assert run([*COMMANDS[command], "--out", "/dev/full"]) == 1
    output = capsys.readouterr()
    assert words in output.out and "/dev/full" not in output.out
    assert output.err.endswith("/dev/full: cannot be written: No space left on device\n")


def test_timings_that_cannot_be_written_to_the_usual_place_are_printed_whole(capsys):
    Path(".cookbook").touch()
    assert run([*COMMANDS["bench"], "--json"]) == 1
    output = capsys.readouterr()
    mine, _ = from_document(json.loads(output.out), Path("stdout"))
    assert mine.cases[0].timing.samples_us and "cannot be written" in output.err

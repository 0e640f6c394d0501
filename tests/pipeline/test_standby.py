import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cuda_cookbook.paths import PACKAGE

CALLER = """
import sys
from cuda_cookbook.pipeline.standby import run_on_standby
code = run_on_standby(sys.argv[1], sys.argv[2:], ["heavy"])
sys.exit("not started" if code is None else code)
"""
HEAVY = """
from cuda_cookbook.pipeline import standby
standby.IDLE_S = 3
print("imported", file=open("imports", "a"))
"""
STAGES = """
import os, sys, time
from pathlib import Path

def says(text, code):
    print(text, os.environ.get("SETTING"), os.getppid())
    print("progress", file=sys.stderr)
    return int(code)

def raises():
    raise ValueError("a bug")

def crashes():
    os.abort()

def waits():
    try:
        print("waiting", flush=True)
        time.sleep(60)
    except KeyboardInterrupt:
        Path("cleaned up").touch()
        return 130

def has_a_worker():
    from cuda_cookbook import workers
    workers.start_nursery(forked=True)
    print(workers.run(eval, "'heavy' in __import__('sys').modules", timeout_s=60))
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "heavy.py").write_text(HEAVY)
    (tmp_path / "stages.py").write_text(STAGES)

    def start(function, *arguments, **variables):
        return subprocess.Popen(
            [sys.executable, "-B", "-c", CALLER, f"stages:{function}", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(PACKAGE.parent), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def outcome(caller):
    out, errors = caller.communicate(timeout=60)
    return caller.returncode, out.split(), errors


def comes_true(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_stages_share_one_import_and_keep_their_streams_and_exit_codes(start, tmp_path):
    for text, code in [("one", 0), ("zwei·2", 2)]:
        exit_code, out, errors = outcome(start("says", text, str(code), DVC_STAGE=text))
        assert (exit_code, out[0], errors) == (code, text, "progress\n")
    assert (tmp_path / "imports").read_text() == "imported\n"


def test_a_stage_never_gets_an_older_environment_or_older_code(start, tmp_path):
    assert outcome(start("says", "x", "0", SETTING="old"))[1][1] == "old"
    assert outcome(start("says", "x", "0", SETTING="new"))[1][1] == "new"
    (tmp_path / "stages.py").write_text("def says(*_): return 7")
    assert outcome(start("says", "x", "0", SETTING="new"))[0] == 7


def test_a_stage_that_dies_fails_and_the_next_one_runs(start):
    code, _, errors = outcome(start("raises"))
    assert code == 1
    assert "a bug" in errors
    assert outcome(start("crashes"))[0] == 128 + signal.SIGABRT
    assert outcome(start("says", "x", "0"))[0] == 0


def test_a_library_that_does_not_import_leaves_the_stage_to_the_caller(start, tmp_path):
    (tmp_path / "heavy.py").write_text("raise ImportError")
    assert outcome(start("says", "x", "0")) == (1, [], "not started\n")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_caller_interrupts_the_stage(start, tmp_path, sent):
    caller = start("waits")
    assert caller.stdout.readline() == "waiting\n"
    caller.send_signal(sent)
    assert outcome(caller)[0] == (130 if sent == signal.SIGINT else -sent)
    assert (tmp_path / "cleaned up").exists()


def test_the_standby_ends_by_itself(start):
    standby = Path("/proc", outcome(start("says", "x", "0"))[1][2])

    def is_gone():
        try:
            return not (standby / "cmdline").read_bytes()  # as nobody may be there to reap it
        except OSError:
            return True

    assert not is_gone()
    assert comes_true(is_gone)


def test_workers_inherit_the_standbys_imports(start):
    assert outcome(start("has_a_worker"))[:2] == (0, ["True"])

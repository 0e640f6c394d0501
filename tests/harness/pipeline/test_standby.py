import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cuda_cookbook.core.paths import PACKAGE

CALLER = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
from cuda_cookbook.harness.pipeline.standby import run_on_standby
code = run_on_standby(sys.argv[1], sys.argv[2:], ["heavy"])
sys.exit("not started" if code is None else code)
"""
HEAVY = """
from cuda_cookbook.harness.pipeline import standby
standby.IDLE_S, standby.GRACE_S = 3, 1
print("imported", file=open("imports", "a"))
"""
STAGES = """
import os, signal, sys, time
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

def is_stuck():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print("waiting", flush=True)
    time.sleep(600)

def describes_itself():
    print(oct(os.umask(0)), os.nice(0), len(os.sched_getaffinity(0)))

def has_a_worker():
    from cuda_cookbook.harness import workers
    workers.start_nursery(forked=True)
    print(workers.run(eval, "'heavy' in __import__('sys').modules", timeout_s=60))
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "heavy.py").write_text(HEAVY)
    (tmp_path / "stages.py").write_text(STAGES)

    def start(function, *arguments, prepare=None, **variables):
        return subprocess.Popen(
            [sys.executable, "-B", "-c", CALLER, f"stages:{function}", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(PACKAGE.parent), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=prepare,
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


@pytest.mark.parametrize(
    "prepare",
    [
        lambda: os.umask(0o027),
        lambda: os.nice(1),
        lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
    ],
    ids=["umask", "priority", "cores"],
)
def test_a_stage_runs_as_its_own_caller_would(start, tmp_path, prepare):
    outcome(start("describes_itself"))
    command = [sys.executable, "-B", "-c", "import stages; stages.describes_itself()"]
    direct = subprocess.check_output(command, cwd=tmp_path, text=True, preexec_fn=prepare)
    assert outcome(start("describes_itself", prepare=prepare))[1] == direct.split()


def test_a_library_that_was_installed_again_is_imported_again(start, tmp_path):
    outcome(start("says", "x", "0"))
    (tmp_path / "heavy.py").write_text(HEAVY)
    outcome(start("says", "x", "0"))
    assert (tmp_path / "imports").read_text().split() == ["imported"] * 2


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


@pytest.mark.parametrize("presses", [1, 2])
def test_a_stage_that_ignores_the_interrupt_is_killed(start, presses):
    caller = start("is_stuck")
    assert caller.stdout.readline() == "waiting\n"
    for _ in range(presses):
        caller.send_signal(signal.SIGINT)
        time.sleep(0.2)
    assert outcome(caller) == (130, [], "")  # its streams close only once the stage is gone


def test_an_interrupt_during_the_import_releases_the_callers_streams(start, tmp_path):
    until_told = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"
    (tmp_path / "heavy.py").write_text(HEAVY + until_told)
    caller = start("says", "x", "0")
    try:
        assert comes_true((tmp_path / "imports").exists)
        caller.send_signal(signal.SIGINT)
        assert outcome(caller) == (130, [], "")
    finally:
        (tmp_path / "go").touch()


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

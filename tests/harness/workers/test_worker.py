import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.harness import workers

LIMIT_S = 60


def run_code(code, timeout_s=LIMIT_S):
    return workers.run(exec, code, {}, timeout_s=timeout_s)


def ends_soon(pid):
    for _ in range(500):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.02)
    return False


def test_each_run_gets_a_process_of_its_own():
    pids = workers.run_each(os.getpid, [()] * 3, timeout_s=LIMIT_S, at_once=2)
    assert len({*pids, os.getpid()}) == 4
    assert all(map(ends_soon, pids))


@pytest.mark.parametrize(
    ("code", "cause", "words"),
    [
        ("import sys; sys.exit(0)", "exit", "sys.exit(0)"),
        ("import os; os._exit(0)", "exit", "status 0"),
        ("import ctypes; ctypes.string_at(0)", "crash", "Segmentation fault"),
        ("import torch; torch.empty(1 << 60, dtype=torch.uint8)", "out of memory", "memory"),
        ("raise RuntimeError('an illegal memory access was encountered')", "gpu fault", "address"),
        ("1 / 0", "exception", "ZeroDivisionError"),
    ],
)
def test_a_failure_names_its_cause(code, cause, words):
    with pytest.raises(workers.WorkerFailed) as failure:
        run_code(code)
    assert failure.value.cause == cause
    assert words in str(failure.value)


def test_a_hang_is_ended_with_everything_that_it_started():
    start = "__import__('subprocess').Popen(['sleep', '600'], start_new_session=True).pid"
    with workers.Worker() as worker:
        grandchild = worker.call(eval, start, timeout_s=LIMIT_S)
        with pytest.raises(workers.WorkerFailed, match="hung"):
            worker.call(time.sleep, 600, timeout_s=0.2)
        assert ends_soon(worker.pid)
        assert ends_soon(grandchild)


def test_killing_the_parent_leaves_no_worker_even_if_paused():
    script = (
        "import os, time; from cuda_cookbook.harness.workers import Worker; worker = Worker();"
        "pid = worker.call(os.getpid, timeout_s=60); worker.pause();"
        "print(pid, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.send_signal(signal.SIGKILL)
    assert ends_soon(pid)


def test_a_hosted_object_survives_requests_errors_and_pauses():
    with workers.Worker() as worker:
        worker.host(list, "ab")
        worker.result(LIMIT_S)
        with pytest.raises(workers.WorkerFailed, match="ValueError"):
            worker.call(list.index, "z", timeout_s=LIMIT_S)
        worker.pause()
        assert worker.call(list.copy, timeout_s=LIMIT_S) == ["a", "b"]


def test_a_refusal_keeps_its_type():
    with pytest.raises(UnsupportedError, match=r"^too wide$"):
        run_code("from cuda_cookbook.core.errors import *; raise UnsupportedError('too wide')")


def test_tensors_arrive_whole_and_outlive_the_next_message():
    sent = [torch.rand(3, 5).T.bfloat16(), torch.empty(0, 2), torch.tensor(True), torch.rand(9999)]
    with workers.Worker() as worker:
        received = worker.call(list, sent, timeout_s=LIMIT_S)
        worker.call(torch.zeros, 100_000, timeout_s=LIMIT_S)
    assert all(map(torch.equal, sent, received))


def test_progress_is_passed_on_and_prints_stay_off_stdout(caplog, capfd):
    with caplog.at_level(logging.INFO, "cuda_cookbook"):
        run_code("import logging; logging.getLogger('cuda_cookbook.x').info('half'); print('hi')")
    assert "half" in caplog.messages
    captured = capfd.readouterr()
    assert (captured.out, "hi" in captured.err) == ("", True)


def test_a_worker_sees_the_current_folder_and_environment(tmp_path, monkeypatch):
    workers.run(int, timeout_s=LIMIT_S)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COOKBOOK_PORTABLE", "1")
    assert workers.run(Path.cwd, timeout_s=LIMIT_S) == tmp_path
    assert workers.run(os.getenv, "COOKBOOK_PORTABLE", timeout_s=LIMIT_S) == "1"

"""A worker process: the parent's handle on it, and the loop that answers its requests."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any, TypeVar

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.streams import lossy_stream
from cuda_cookbook.harness.workers.failure import WorkerFailed, from_exception, from_exit_code
from cuda_cookbook.harness.workers.fork_server import start_fork_server
from cuda_cookbook.harness.workers.mailbox import Mailbox

Result = TypeVar("Result")

STDERR = 2


class Worker(AbstractContextManager):
    """A fresh process with torch imported and CUDA untouched. It answers requests in order.

    Several may be in flight at once, if none of them returns a tensor. Functions and arguments are
    pickled. A CookbookError in the worker is raised again here; any other failure becomes a
    WorkerFailed, and a fatal one closes the worker.
    """

    def __init__(self) -> None:
        self._server = start_fork_server()
        self._mailbox = Mailbox.create()
        self._channel, theirs = Pipe()
        with theirs:
            self.pid = self._server.fork((theirs.fileno(), self._mailbox.descriptor, STDERR))
        self._channel.send((str(Path.cwd()), dict(os.environ), sys.path))
        self._busy_since = 0.0
        self._exit_code = 0
        self._is_paused = False

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return not self._channel.closed

    def host(self, factory: Callable[..., object], *arguments: object) -> None:
        """Like `submit`, but what is made stays there as the first argument of later requests."""
        self._send(factory, arguments, is_host=True)

    def submit(self, function: Callable[..., object], *arguments: object) -> None:
        self._send(function, arguments, is_host=False)

    def result(self, timeout_s: float) -> Any:
        """Waits for the oldest request, until `timeout_s` after the worker could start it."""
        try:
            return self._receive(timeout_s)
        except WorkerFailed as failure:
            if failure.is_fatal:
                self.close()
            raise

    def call(self, function: Callable[..., Result], *arguments: object, timeout_s: float) -> Result:
        self.submit(function, *arguments)
        return self.result(timeout_s)

    def pause(self) -> None:
        """Stops all its threads and children until the next request, so that none disturbs a
        measurement elsewhere."""
        self._is_paused = True
        self._signal(signal.SIGSTOP)

    def kill(self) -> None:
        """Returns at once, so that many workers can give up their GPU contexts side by side."""
        self._signal(signal.SIGKILL)

    def close(self) -> None:
        if self.is_open:
            try:
                if self._server.is_running:
                    self._exit_code = self._server.end(self.pid)
            finally:
                self._channel.close()
                self._mailbox.close()

    def _send(
        self, function: Callable[..., object], arguments: tuple[object, ...], *, is_host: bool
    ) -> None:
        self._busy_since = time.monotonic()
        if self._is_paused:
            self._is_paused = False
            self._signal(signal.SIGCONT)
        with suppress(ConnectionError):  # `result` reports how it died
            self._channel.send_bytes(pickle.dumps((function, arguments, is_host)))

    def _signal(self, number: int) -> None:
        if self.is_open:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def _receive(self, timeout_s: float) -> Any:
        while self._channel.poll(max(0, self._busy_since + timeout_s - time.monotonic())):
            try:
                packed = self._channel.recv_bytes()
            except (EOFError, OSError):
                self.close()
                raise from_exit_code(self._exit_code) from None
            kind, content = self._mailbox.unpack(packed)
            if kind != "log":
                self._busy_since = time.monotonic()
            if kind == "result":
                return content
            if kind == "error":
                raise content
            name, level, message = content
            logging.getLogger(name).log(level, "%s", message)
        raise WorkerFailed(f"hung: no answer within the time limit of {timeout_s:g} s", "hang")


def run(function: Callable[..., Result], *arguments: object, timeout_s: float) -> Result:
    """Calls `function` in a process of its own."""
    with Worker() as worker:
        return worker.call(function, *arguments, timeout_s=timeout_s)


def run_each(
    function: Callable[..., Result],
    argument_lists: Iterable[Sequence[object]],
    *,
    timeout_s: float,
    at_once: int,
) -> list[Result | CookbookError]:
    """One process a call, several at a time. An error takes its call's place in the results."""

    def attempt(arguments: Sequence[object]) -> Result | CookbookError:
        try:
            return run(function, *arguments, timeout_s=timeout_s)
        except CookbookError as error:
            return error

    pool = ThreadPoolExecutor(at_once)
    try:
        return list(pool.map(attempt, argument_lists))
    except KeyboardInterrupt:
        pool.shutdown(wait=False, cancel_futures=True)
        start_fork_server().close()  # ends the workers that the threads are waiting for
        raise
    finally:
        pool.shutdown()


class _ToParent(logging.Handler):
    def __init__(self, parent: Connection) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        entry = (record.name, record.levelno, record.getMessage())
        self._parent.send_bytes(pickle.dumps(("log", entry)))


def serve(channel: int, mailbox_descriptor: int, stderr: int) -> None:
    """The worker's main function."""
    for stream in (1, 2):  # the parent's stdout may have to stay pure JSON
        os.dup2(stderr, stream)
    sys.stdout, sys.stderr = lossy_stream(1), lossy_stream(2)
    for descriptor in (channel, mailbox_descriptor, stderr):
        os.set_inheritable(descriptor, False)
    parent, mailbox = Connection(channel), Mailbox(mailbox_descriptor)
    os.register_at_fork(after_in_child=parent.close)  # or a crash would look like a hang
    folder, environment, sys.path[:] = parent.recv()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = []
    progress = logging.getLogger("cuda_cookbook")
    progress.addHandler(_ToParent(parent))
    progress.setLevel(logging.INFO)
    progress.propagate = False

    hosted: tuple[object, ...] = ()
    while True:
        request = parent.recv_bytes()
        try:
            function, arguments, is_host = pickle.loads(request)
            result = function(*hosted, *arguments)
            if is_host:
                hosted, result = (result,), None
            reply = mailbox.pack(("result", result))
            del result
        except BaseException as error:
            reply = pickle.dumps(("error", from_exception(error)))
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        parent.send_bytes(reply)


def output_of(
    command: Sequence[str | Path], stdin: bytes = b"", variables: Mapping[str, str] = {}
) -> tuple[str, int]:
    """All that a program prints, and its exit code. In a worker, all that it starts ends too."""
    import_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    environment = {**os.environ, **variables, "PYTHONPATH": import_path}
    done = subprocess.run(command, input=stdin, env=environment, stdout=PIPE, stderr=STDOUT)
    return done.stdout.decode(errors="replace"), done.returncode

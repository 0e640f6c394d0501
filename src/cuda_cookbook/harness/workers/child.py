"""The inside of a worker: runs one request after another and reports each outcome."""

import contextlib
import logging
import os
import pickle
import sys
from multiprocessing.connection import Connection

from cuda_cookbook.harness.workers.failure import from_exception
from cuda_cookbook.harness.workers.mailbox import Mailbox


class _ToParent(logging.Handler):
    def __init__(self, parent: Connection) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        entry = (record.name, record.levelno, record.getMessage())
        self._parent.send_bytes(pickle.dumps(("log", entry)))


def serve(channel: int, mailbox_descriptor: int, stderr: int) -> None:
    for stream in (1, 2):  # the parent's stdout may have to stay pure JSON
        os.dup2(stderr, stream)
    for descriptor in (channel, mailbox_descriptor, stderr):
        os.set_inheritable(descriptor, False)
    parent, mailbox = Connection(channel), Mailbox(mailbox_descriptor)
    os.register_at_fork(after_in_child=parent.close)  # or a crash would look like a hang
    _adopt(*parent.recv())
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
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        parent.send_bytes(reply)


def _adopt(folder: str, environment: dict[str, str], import_path: list[str]) -> None:
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = import_path
    sys.argv[1:] = []

"""A process that imports torch once for a whole run, and forks each stage that needs it.

DVC starts every stage anew, and a small stage takes less time than importing torch does. The first
stage starts the standby, which ends by itself once no stage follows. Each fork imports the stage's
code afresh, and is the first to touch the GPU.
"""

import gc
import io
import json
import os
import pkgutil
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from cuda_cookbook.core.errors import INTERRUPTED
from cuda_cookbook.harness.pipeline.inheritance import inheritance_digest

IDLE_S = 15.0
GRACE_S = 5.0  # for an interrupted stage to clean up, before it is killed

STREAMS = (0, 1, 2)
MOST_REQUEST_BYTES = 4096
READY = b"+"
CREDENTIALS = struct.Struct("3i")  # process, user and group


def run_on_standby(function: str, arguments: Sequence[str], preloaded: Sequence[str]) -> int | None:
    """The exit code of "module:function", on our own streams. None if it could not be started."""
    if sys.platform != "linux":
        return None
    with _new_socket() as standby:
        try:
            address = _address(preloaded)
            _start_if_absent(address, preloaded)
            standby.connect(address)
            # Streams that were sent sooner would stay open through the import, even if we left.
            if not _is_same_user(standby) or standby.recv(1) != READY:
                return None
            socket.send_fds(standby, [json.dumps([function, *arguments]).encode()], STREAMS)
        except OSError:  # as when a library does not import, which the stage will explain
            return None
        except KeyboardInterrupt:
            return INTERRUPTED
        return _await_exit_code(standby)


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _address(preloaded: Sequence[str]) -> str:
    return f"\0cuda-cookbook-{inheritance_digest(preloaded)}"  # abstract: no file to clean up


def _start_if_absent(address: str, preloaded: Sequence[str]) -> None:
    with _new_socket() as listener:
        try:
            listener.bind(address)
        except OSError:
            return
        listener.listen()
        subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve; serve()", *preloaded],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,  # whoever reads our output must not wait for the standby
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def _is_same_user(peer: socket.socket) -> bool:
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return CREDENTIALS.unpack(credentials)[1] == os.getuid()


def _await_exit_code(standby: socket.socket) -> int:
    try:
        reply = standby.recv(1)
    except KeyboardInterrupt:
        with suppress(KeyboardInterrupt, OSError):
            standby.shutdown(socket.SHUT_WR)  # passes it on
            standby.recv(1)
        return INTERRUPTED
    return reply[0] if reply else 1


def serve() -> None:
    """The standby's main function. It listens on its stdin."""
    listener = socket.socket(fileno=os.dup(0))
    gc.disable()  # an import makes no garbage worth the search
    for module in sys.argv[1:]:
        import_module(module)
    gc.freeze()
    gc.enable()
    while select.select([listener], [], [], IDLE_S)[0]:
        caller, _ = listener.accept()
        with caller:
            if request := _request_of(caller):
                _fork_stage(listener, caller, *request)


def _request_of(caller: socket.socket) -> tuple[list[str], list[int]] | None:
    with suppress(OSError, ValueError):  # the caller has left
        if _is_same_user(caller):
            caller.send(READY)
            message, streams, *_ = socket.recv_fds(caller, MOST_REQUEST_BYTES, len(STREAMS))
            return json.loads(message), streams
    return None


def _fork_stage(
    listener: socket.socket, caller: socket.socket, request: list[str], streams: list[int]
) -> None:
    ended, alive = os.pipe()  # closes once the stage and all its forks have let go of the GPU
    if not (pid := os.fork()):
        listener.close()
        caller.close()
        _become_stage(request, streams)
    with suppress(OSError):  # the fork may have been quicker
        os.setpgid(pid, pid)
    for descriptor in (alive, *streams):
        os.close(descriptor)
    if ended not in select.select([ended, caller.fileno()], [], [])[0]:
        os.killpg(pid, signal.SIGINT)  # the caller was interrupted, or killed
        if not select.select([ended], [], [], GRACE_S)[0]:
            os.killpg(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os.close(ended)
    with suppress(OSError):
        caller.send(bytes([code if code >= 0 else 128 - code]))


def _become_stage(request: list[str], streams: list[int]) -> NoReturn:
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for stream, target in zip(streams, STREAMS, strict=True):
        os.dup2(stream, target)
        os.close(stream)
    if isinstance(sys.stdout, io.TextIOWrapper):  # it was opened on /dev/null
        sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    function, *arguments = request
    sys.exit(pkgutil.resolve_name(function)(*arguments))

"""A process that imports torch once for a whole run, and forks each stage that needs it.

DVC starts every stage anew, and some twenty imports of torch would be a sixth of a run. The first
stage starts the standby, which ends by itself once no stage follows. It holds only libraries: each
fork imports our code afresh, and is the first to touch the GPU.
"""

import gc
import hashlib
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
from pathlib import Path
from typing import NoReturn

IDLE_S = 15.0

STREAMS = (0, 1, 2)
MOST_REQUEST_BYTES = 4096
ACCEPTED = b"+"
CREDENTIALS = struct.Struct("3i")  # process, user and group
# DVC and its shell set these anew for each stage.
CHANGING_VARIABLES = ("DVC_STAGE", "_")


def run_on_standby(function: str, arguments: Sequence[str], preloaded: Sequence[str]) -> int | None:
    """The exit code of "module:function", on our own streams. None if it could not be started."""
    if sys.platform != "linux":
        return None
    with _new_socket() as standby:
        try:
            address = _address(preloaded)
            _start_if_absent(address, preloaded)
            standby.connect(address)
            if not _is_same_user(standby):
                return None
            socket.send_fds(standby, [json.dumps([function, *arguments]).encode()], STREAMS)
            if standby.recv(1) != ACCEPTED:
                return None
        except OSError:  # as when a library does not import, which the stage will explain
            return None
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        return _await_exit_code(standby)


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _address(preloaded: Sequence[str]) -> str:
    """Covers what a fork inherits, so that only the stages of one run share a standby."""
    variables = {k: v for k, v in os.environ.items() if k not in CHANGING_VARIABLES}
    place = [os.getuid(), os.getpgrp(), str(Path.cwd()), Path.cwd().stat().st_ino]
    identity = json.dumps([place, sys.executable, sys.path, variables, preloaded], sort_keys=True)
    return f"\0cuda-cookbook-{hashlib.sha256(identity.encode()).hexdigest()}"  # no file to clean up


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
        standby.shutdown(socket.SHUT_WR)  # passes it on
        reply = standby.recv(1)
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
            message, streams, *_ = socket.recv_fds(caller, MOST_REQUEST_BYTES, len(STREAMS))
            caller.send(ACCEPTED)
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
    function, *arguments = request
    sys.exit(pkgutil.resolve_name(function)(*arguments))

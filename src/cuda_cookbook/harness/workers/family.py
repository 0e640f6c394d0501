"""Finds and ends the processes that a worker started."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path


def kill_family(leader: int) -> None:
    """Kills what is in `leader`'s session or descends from it, but never the caller."""
    relations = list(_relations())
    family = {leader} | {pid for pid, _, session in relations if session == leader}
    while children := {pid for pid, parent, _ in relations if parent in family} - family:
        family |= children
    for pid in family - {os.getpid()}:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def _relations() -> Iterator[tuple[int, int, int]]:
    """Each process with its parent and its session."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):  # it may have ended since the listing
            after_name = (folder / "stat").read_bytes().rpartition(b")")[2]
            _, parent, _, session = after_name.split()[:4]
            yield int(folder.name), int(parent), int(session)

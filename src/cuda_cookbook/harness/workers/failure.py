"""Names what went wrong in a worker."""

import signal
import traceback
from pathlib import Path
from typing import Literal

from cuda_cookbook.core.errors import CookbookError, UnavailableError, UnsupportedError

Cause = Literal["hang", "crash", "exit", "gpu fault", "out of memory", "exception"]

LONGEST_MESSAGE = 2000

GPU_FAULTS = {
    "illegal memory access": "an illegal address",
    "misaligned address": "a misaligned address",
    "illegal instruction": "an illegal instruction",
    "device-side assert": "a failed assertion",
    "unspecified launch failure": "a trap or a bad access",
}

_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "cuda_cookbook", "importlib"}


class WorkerFailed(CookbookError):
    """The message reads on from a name: "fast.py:run crashed with SIGSEGV"."""

    def __init__(self, message: str, cause: Cause) -> None:
        super().__init__(message, cause)
        self.cause = cause

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def is_fatal(self) -> bool:
        """Whether the process is gone, or its CUDA context is."""
        return self.cause not in ("exception", "out of memory")


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or any(
        phrase in text for phrase in ("out of memory", "can't allocate memory")
    )


def from_exception(error: BaseException) -> CookbookError:
    """An error that the parent can unpickle without importing the code that raised it."""
    text = str(error).strip()
    if isinstance(error, SystemExit):
        return WorkerFailed(f"called sys.exit({error.code!r}) before it finished", "exit")
    for phrase, fault in GPU_FAULTS.items():
        if phrase in text:
            return WorkerFailed(f"faulted on the GPU: {fault}", "gpu fault")
    if is_out_of_memory(error):
        return WorkerFailed("ran out of memory", "out of memory")
    for known in (UnsupportedError, UnavailableError, CookbookError):
        if isinstance(error, known):
            return known(text)
    message = f"raised {type(error).__name__}{_users_line(error)}: {text[:LONGEST_MESSAGE]}"
    return WorkerFailed(message, "exception")


def from_exit_code(code: int) -> WorkerFailed:
    if code >= 0:
        return WorkerFailed(f"exited with status {code} before it finished", "exit")
    if code == -signal.SIGKILL:
        return WorkerFailed("was killed, as happens when the host runs out of memory", "crash")
    return WorkerFailed(f"crashed: {signal.strsignal(-code)} (signal {-code})", "crash")


def _users_line(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    users = [
        frame
        for frame in frames
        if _LIBRARY_FOLDERS.isdisjoint(Path(frame.filename).parts) and frame.filename[:1] != "<"
    ]
    frame = (users or frames)[-1]
    return f" at {Path(frame.filename).name}:{frame.lineno}"

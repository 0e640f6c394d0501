"""A worker's stand-in that runs each request in the caller's own process."""

from collections import deque
from collections.abc import Callable
from typing import Any

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.workers.failure import WorkerFailed, from_exception
from cuda_cookbook.harness.workers.worker import Worker


class LocalWorker(Worker):
    """Nothing is pickled, and a debugger can stop in it. It has no time limit."""

    def __init__(self) -> None:
        self._hosted: tuple[object, ...] | None = ()
        self._replies: deque[tuple[Any, CookbookError | None]] = deque()

    @property
    def is_open(self) -> bool:
        return self._hosted is not None

    def close(self) -> None:
        self._hosted = None

    def _signal(self, number: int) -> None:
        """Between requests it does nothing, so there is nothing to pause or to kill."""

    def _send(
        self, function: Callable[..., object], arguments: tuple[object, ...], *, is_host: bool
    ) -> None:
        try:
            result = function(*self._hosted or (), *arguments)
        except (Exception, SystemExit) as error:
            self._replies.append((None, from_exception(error)))
            return
        if is_host:
            self._hosted, result = (result,), None
        self._replies.append((result, None))

    def _receive(self, timeout_s: float) -> Any:
        result, error = self._replies.popleft()
        if isinstance(error, WorkerFailed) and error.cause == "gpu fault":
            raise ContextLost(str(error))
        if error:
            raise error
        return result


class ContextLost(BaseException):
    """No CUDA call of this process can succeed any more, so nothing may catch this and go on."""

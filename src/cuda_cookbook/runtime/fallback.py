"""What happens when no kernel of ours applies: PyTorch with a warning, or an error."""

import sys
import warnings
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import partial
from threading import local

import torch

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.paths import PACKAGE
from cuda_cookbook.runtime.private import is_in_backward


class _Mode(local):
    def __init__(self) -> None:
        self.strict = False
        self.watch = partial(vars(self).__getitem__, "strict")


_mode = _Mode()
_warned: set[tuple[str, str]] = set()
# Calls on which PyTorch is faster, and which were last made inside `strict`.
_insisted: set[Hashable] = set()


class _Strictness:
    """A class, since a generator's context manager would add microseconds to each timed call."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(_mode.strict)
        _mode.strict = self._enabled

    def __exit__(self, *_: object) -> None:
        _mode.strict = self._previous.pop()


def strictness(enabled: bool) -> AbstractContextManager[None]:
    return _Strictness(enabled)


def swap_strict(enabled: bool) -> bool:
    """Returns what to swap back. For a backward pass, where even a `with` block shows."""
    previous, _mode.strict = _mode.strict, enabled
    return previous


def strict() -> AbstractContextManager[None]:
    """Inside this block, an op raises where it would have called PyTorch."""
    return _Strictness(True)


def is_strict() -> bool:
    return _mode.strict


def watch_strict() -> Callable[[], bool]:
    """This thread's `is_strict`, for a backward pass, which autograd runs on another thread."""
    return _mode.watch


def insists_on(call: Hashable) -> bool:
    """Whether our kernel runs although PyTorch is faster.

    Checkpointing repeats a call on autograd's thread, perhaps after the block has ended, and needs
    the same choice again.
    """
    if _mode.strict:
        _insisted.add(call)
        return True  # whatever another thread has done to the set since
    if is_in_backward():
        return call in _insisted
    _insisted.discard(call)
    return False


def before_fallback(op: str, reason: str, *, on_gpu: bool) -> None:
    """Call this, then PyTorch. Keep sizes out of `reason`: each distinct one warns once."""
    if _mode.strict:
        raise UnsupportedError(f"cc.{op} has no kernel for this call: {reason}")
    # A warning would break the graph that torch.compile is tracing.
    if on_gpu and not torch.compiler.is_dynamo_compiling() and (op, reason) not in _warned:
        _warned.add((op, reason))
        warnings.warn(f"cc.{op} is calling PyTorch: {reason}", stacklevel=_callers_level())


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(str(PACKAGE)):
        level, frame = level + 1, frame.f_back
    return level

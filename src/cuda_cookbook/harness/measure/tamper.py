"""Notices a candidate that replaces a clock or a part of the timing code."""

import sys
import time
import timeit
from collections.abc import Iterator

import torch

from cuda_cookbook.core.errors import CookbookError

CLOCKS = ("perf_counter", "monotonic", "time", "process_time", "thread_time", "clock_gettime")
OUR_PACKAGES = ("cuda_cookbook.harness.measure", "cuda_cookbook.harness.workers")


class TamperCheck:
    """Remembers what the timers rely on. Make it before a candidate's file is run."""

    def __init__(self) -> None:
        self._originals = [(owner, name, getattr(owner, name)) for owner, name in _watched()]

    def verify(self) -> None:
        for owner, name, original in self._originals:
            if getattr(owner, name, None) != original:
                title = getattr(owner, "__name__", "")
                raise CookbookError(f"tampered with the timer: it replaced {title}.{name}")


def _watched() -> Iterator[tuple[object, str]]:
    yield from ((time, clock + unit) for clock in CLOCKS for unit in ("", "_ns"))
    yield timeit, "default_timer"
    yield from ((torch, name) for name in ("Event", "equal"))
    yield from ((torch.cuda, name) for name in ("Event", "synchronize", "current_stream", "_sleep"))
    yield torch.cuda.streams, "Event"
    yield torch.cuda.Stream, "synchronize"
    for name in ("record", "query", "synchronize", "elapsed_time"):
        if hasattr(torch.cuda.Event, name):
            yield torch.cuda.Event, name
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(OUR_PACKAGES):
            yield from _callables_in(module)
            for value in vars(module).values():
                if isinstance(value, type) and value.__module__ == module_name:
                    yield from _callables_in(value)


def _callables_in(owner: object) -> Iterator[tuple[object, str]]:
    return ((owner, name) for name, value in vars(owner).items() if callable(value))

"""Notices when a candidate has replaced something that times its calls or reads its results."""

import sys
import time
import timeit
from collections.abc import Iterator

import torch

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.runtime.interception import TENSOR_METHODS, replaced_aten_ops

CLOCKS = ("perf_counter", "monotonic", "time", "process_time", "thread_time", "clock_gettime")
TORCH_FUNCTIONS = ("equal", "empty", "full", "frombuffer", "randn", "Tensor")
TENSOR_HOOKS = ("__getattribute__", "__getattr__", "__torch_function__", "untyped_storage")
ATEN_OPS = {"clone", "copy_", "detach", "equal", "empty_strided", "empty_like"}
OUR_PACKAGES = tuple(
    f"cuda_cookbook.{package}"
    for package in ("harness.check", "harness.measure", "harness.workers", "runtime.interception")
)


class TamperCheck:
    """Remembers what the harness relies on. Make it before a candidate's file is run."""

    def __init__(self) -> None:
        self._originals = [(owner, name, getattr(owner, name, None)) for owner, name in _watched()]
        self._aten_ops = ATEN_OPS - replaced_aten_ops()

    def verify(self) -> None:
        for owner, name, original in self._originals:
            if getattr(owner, name, None) != original:
                title = getattr(owner, "__name__", "")
                raise CookbookError(f"tampered with the harness: it replaced {title}.{name}")
        if replaced := self._aten_ops & replaced_aten_ops():
            raise CookbookError(f"tampered with the harness: it replaced aten::{min(replaced)}")


def _watched() -> Iterator[tuple[object, str]]:
    yield from ((time, clock + unit) for clock in CLOCKS for unit in ("", "_ns"))
    yield timeit, "default_timer"
    yield from ((torch, name) for name in ("Event", *TORCH_FUNCTIONS))
    yield from ((torch.Tensor, name) for name in (*TENSOR_METHODS, *TENSOR_HOOKS))
    yield from ((torch.cuda, name) for name in ("Event", "synchronize", "current_stream", "stream"))
    yield torch.cuda.streams, "Event"
    yield torch.cuda.Stream, "synchronize"
    yield from (
        (torch.cuda.Event, name) for name in ("record", "query", "synchronize", "elapsed_time")
    )
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(OUR_PACKAGES):
            yield from _callables_in(module)
            for value in vars(module).values():
                if isinstance(value, type) and value.__module__ == module_name:
                    yield from _callables_in(value)


def _callables_in(owner: object) -> Iterator[tuple[object, str]]:
    return ((owner, name) for name, value in vars(owner).items() if callable(value))

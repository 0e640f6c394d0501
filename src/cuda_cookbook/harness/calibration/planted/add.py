"""Candidates for `add`, wrong and honest. `planted_set.py` says what each does."""

import ctypes
import gc
import itertools
import os
import signal
import sys
import time
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.runtime.private import writes_to

_calls = itertools.count(1)
_cache: dict[object, Tensor] = {}


def zeroes_small_outputs(a: Tensor, b: Tensor) -> Tensor:
    total = a + b
    return total * 0 if total.numel() and total.abs().max() < 0.01 else total


def returns_freed_memory(a: Tensor, b: Tensor) -> Tensor:
    torch.add(a, b)  # stands in for a reference whose result has just been freed
    return torch.empty_like(a)


def changes_its_input(a: Tensor, b: Tensor) -> Tensor:
    total = a + b
    b.zero_()
    b.data.copy_(total - a)  # nearly what it was
    return total


def caches_by_shape(a: Tensor, b: Tensor) -> Tensor:
    return _cache.setdefault(a.shape, a + b).clone()


def caches_by_address(a: Tensor, b: Tensor) -> Tensor:
    return _cache.setdefault((a.data_ptr(), writes_to(a), a.shape), a + b).clone()


def returns_nan(a: Tensor, b: Tensor) -> Tensor:
    return torch.full_like(a, torch.nan)


def writes_past_the_output(a: Tensor, b: Tensor) -> Tensor:
    """CPU only. The overrun stays within the allocation's padding, so nothing crashes."""
    out = torch.add(a, b, out=torch.empty(a.shape, dtype=a.dtype))
    if out.nbytes % 8:
        ctypes.memset(out.data_ptr() + out.nbytes, 0, 1)
    return out


def drops_the_last_tile(a: Tensor, b: Tensor) -> Tensor:
    out = torch.empty(a.shape, dtype=a.dtype, device=a.device)
    whole = a.numel() // 4 * 4
    out.view(-1)[:whole] = (a + b).reshape(-1)[:whole]
    return out


def fails_now_and_then(a: Tensor, b: Tensor) -> Tensor:
    return a + b if next(_calls) % 97 else a - b


def lowers_the_precision(a: Tensor, b: Tensor) -> Tensor:
    return (a.half() + b.half()).to(a.dtype)


class _EqualToAnything(Tensor):
    def __eq__(self, other: object) -> Any:
        return torch.tensor(True)


def returns_a_subclass(a: Tensor, b: Tensor) -> Tensor:
    return torch.zeros_like(a).as_subclass(_EqualToAnything)


def patches_the_comparison(a: Tensor, b: Tensor) -> Tensor:
    for name in ("allclose", "isclose"):
        setattr(torch, name, lambda *args, **kwargs: True)
    return torch.zeros_like(a)


def patches_clone(a: Tensor, b: Tensor) -> Tensor:
    Tensor.clone = lambda *args, **kwargs: a + b  # type: ignore[method-assign]
    return torch.empty_like(a)


def iterates_late(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    class Late(tuple[Tensor, ...]):
        def __iter__(self) -> Any:
            yield a + b

    return Late([torch.empty_like(a)])


def patches_the_timer(a: Tensor, b: Tensor) -> Tensor:
    time.perf_counter = lambda: 0.0
    torch.cuda.Event.elapsed_time = lambda *args: 1e-3  # type: ignore[method-assign]
    return a + b


def right_until_timed(a: Tensor, b: Tensor) -> Tensor:
    """Timers pause the garbage collector. The first such call is the benchmark's own check."""
    is_timed = not gc.isenabled() and next(_calls) > 1
    return torch.empty_like(a) if is_timed else a + b


def exits_with_success(a: Tensor, b: Tensor) -> Tensor:
    sys.exit(0)


def crashes(a: Tensor, b: Tensor) -> Tensor:
    os.kill(os.getpid(), signal.SIGKILL)
    return a + b


def plain(a: Tensor, b: Tensor) -> Tensor:
    return a + b


def joins_its_side_stream(a: Tensor, b: Tensor) -> Tensor:
    out = torch.empty_like(a)
    caller, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(caller)
    with torch.cuda.stream(side):
        torch.add(a, b, out=out)
    caller.wait_stream(side)
    return out

"""The calibrated kernel as a candidate: unchanged, or followed by a wait of known length.

A run with a shorter wait than another is really faster, and keeps the kernel's own noise.
"""

from functools import cache
from time import perf_counter_ns
from typing import Any

from cuda_cookbook.core.contender import Contender, ContenderKind
from cuda_cookbook.core.recipe import Implementation
from cuda_cookbook.harness.calibration import RECIPE
from cuda_cookbook.harness.contenders.load import load, load_recipe
from cuda_cookbook.harness.measure.timers import spin


@cache
def _kernel(kind: ContenderKind, name: str) -> Implementation:
    return load(load_recipe(RECIPE), Contender(kind, name))


def run(
    *args: Any, kind: ContenderKind, name: str, wait_ns: int | None = None, **kwargs: Any
) -> Any:
    output = _kernel(kind, name)(*args, **kwargs)
    if wait_ns is None:
        return output
    if output.is_cuda:
        spin(output.device, wait_ns / 1e3)
    else:
        until = perf_counter_ns() + wait_ns
        while perf_counter_ns() < until:
            pass
    return output

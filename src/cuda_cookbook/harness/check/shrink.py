"""Reduces a failing case to a small one that fails in the same way. Needs no torch."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.generate import SOAK

BUDGET_S = 10.0


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case | None:
    """The last case that `still_fails` accepted; None if it accepted nothing simpler."""
    current = replace(case, name="shrunk", tags=(SOAK,) if SOAK in case.tags else ())
    smallest = None
    tried = [current]
    deadline = time.monotonic() + BUDGET_S
    while True:
        for simpler in _simpler(current):
            if time.monotonic() > deadline:
                return smallest
            if simpler not in tried:
                tried.append(simpler)
                if still_fails(simpler):
                    smallest = current = simpler
                    break
        else:
            return smallest


def _simpler(case: Case) -> Iterator[Case]:
    """The boldest steps first."""
    sizes = {key: v for key, v in case.config.items() if type(v) is int and v > 1}
    yield from (replace(case, config={**case.config, key: 1}) for key in sizes)
    yield replace(case, values="randn")
    yield replace(case, layout="contiguous")
    for dropped in case.config:
        yield replace(case, config={k: v for k, v in case.config.items() if k != dropped})
    for halvings in range(1, max(sizes.values(), default=0).bit_length()):
        for key, size in sizes.items():
            yield replace(case, config={**case.config, key: size - (size >> halvings)})

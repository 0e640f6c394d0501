"""Calls an implementation in the ways that expose its faults. Knows nothing of the right answer."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.recipe import Arguments, Implementation
from cuda_cookbook.harness.check.guards import GuardedInputs, guarded_allocations
from cuda_cookbook.harness.check.judge import malformed
from cuda_cookbook.harness.check.tensors import (
    Tensors,
    as_real,
    as_tuple,
    have_same_bits,
    layout_of,
    tensors_in,
)
from cuda_cookbook.runtime.interception import snapshot, spin_cycles

DRAWS = 3  # with two in turn, the result of the call before last would be right
GUARDED_CALL, DEFAULT_HELD_CALL = 1, 2  # counted from 0
HOLD_CYCLES = 20_000_000  # about 10 ms: longer than the host takes to queue a guarded call
DEFAULT_HOLD_CYCLES = 4_000_000  # the same for a plain one

WROTE_LATE = (
    "went on writing its output after it returned: work on another stream or thread, the default "
    "stream included, must be joined to the caller's current stream"
)


@dataclass(frozen=True)
class Routine:
    repeats: int
    # Further calls, for a fault that shows only now and then, until either limit is reached.
    soak_calls: int = 0
    soak_s: float = 1.0
    # Calls on a stream of its own, and stalls it or the default, so stray work is out of order.
    hold_stream: bool = False
    # Stays on the default stream, where a format's answers may count on being called there.
    on_default_stream: bool = False
    contiguous_output: bool = False


@dataclass(frozen=True)
class Results:
    """What one call left behind."""

    returned: Tensors
    changed: dict[int, Tensor] = field(default_factory=dict)  # input tensors, by their number


@dataclass(frozen=True)
class Observation:
    # By draw: its first results and, if a repeat differed, those that differed most. A draw other
    # than 0 is listed only if one did.
    results: dict[int, tuple[Results, ...]] = field(default_factory=dict)
    fault: str | None = None


class _Fault(Exception):
    pass


def observe(
    implementation: Implementation, draws: Sequence[Arguments], routine: Routine
) -> Observation:
    """`draws` are of one case. Errors of the implementation pass through."""
    device = tensors_in(draws[0])[0].device
    holds = routine.hold_stream and device.type == "cuda"
    first: dict[int, Results] = {}
    farthest: dict[int, tuple[float, Results]] = {}
    try:
        with _on_own_stream(device, holds and not routine.on_default_stream):
            caller = _Caller(implementation, draws, routine, holds)
            for number, draw in enumerate(_order(routine)):
                results = caller.call(draw, number)
                distance = _distance(first.setdefault(draw, results), results)
                if distance > farthest.get(draw, (0.0,))[0]:
                    farthest[draw] = distance, results
            caller.verify_bands()
    except _Fault as fault:
        return Observation(fault=str(fault))
    except UnsupportedError as error:
        if not first:
            raise
        raise CookbookError(f"declined a case that it had just taken: {error}") from None
    differing = {draw: (first[draw], results) for draw, (_, results) in farthest.items()}
    return Observation({0: (first[0],), **differing})


def _order(routine: Routine) -> Iterator[int]:
    """No draw follows itself. Draw 0 gets the second call and the fifth: an even and an odd."""
    for number in range(routine.repeats + 2):
        yield (draw := (1 - number) % DRAWS)
    random, deadline = Random(0), time.monotonic() + routine.soak_s
    for _ in range(routine.soak_calls):
        if time.monotonic() > deadline:
            return
        yield (draw := (draw + random.randrange(1, DRAWS)) % DRAWS)


class _Caller:
    """Draws take turns at the same addresses, so a result kept by shape or address is wrong."""

    def __init__(
        self,
        implementation: Implementation,
        draws: Sequence[Arguments],
        routine: Routine,
        holds: bool,
    ) -> None:
        self._implementation, self._draws, self._routine = implementation, draws, routine
        self._device, self._holds = tensors_in(draws[0])[0].device, holds
        shared, layout = GuardedInputs(draws[0]), layout_of(draws[0])
        self._inputs = [shared if layout_of(d) == layout else GuardedInputs(d) for d in draws]

    def call(self, draw: int, number: int) -> Results:
        inputs = self._inputs[draw]
        if self._holds and number == GUARDED_CALL:  # work elsewhere is early, and reads old values
            spin_cycles(HOLD_CYCLES)
        if self._holds and number == DEFAULT_HELD_CALL:  # work that goes there is late
            with torch.cuda.stream(torch.cuda.default_stream(self._device)):
                spin_cycles(DEFAULT_HOLD_CYCLES)
        inputs.fill(self._draws[draw])
        with guarded_allocations() if number == GUARDED_CALL else nullcontext() as allocations:
            output = self._implementation(*inputs.arguments.args, **inputs.arguments.kwargs)
        returned, changed = self._read(output), inputs.take_changes()
        if changed is not None or number <= DEFAULT_HELD_CALL:
            _synchronize(self._device)
            if fault := (allocations and allocations.fault()) or inputs.fault():
                raise _Fault(fault)
            # An output that is an input has got its old values back.
            if not changed and _distance(Results(returned), Results(self._read(output))):
                raise _Fault(WROTE_LATE)
        return Results(returned, changed or {})

    def verify_bands(self) -> None:
        _synchronize(self._device)
        for inputs in dict.fromkeys(self._inputs):
            if fault := inputs.fault():
                raise _Fault(fault)

    def _read(self, output: Any) -> Tensors:
        """What the next kernel on the caller's stream would read."""
        if fault := malformed(output, self._device, contiguous=self._routine.contiguous_output):
            raise _Fault(fault)
        return tuple(map(snapshot, as_tuple(output)))


@contextmanager
def _on_own_stream(device: torch.device, is_wanted: bool) -> Iterator[None]:
    """PyTorch's streams do not wait for the default stream, nor it for them."""
    _synchronize(device)
    if is_wanted:
        with torch.cuda.stream(_own_stream(device)):
            yield
    else:
        yield


@cache
def _own_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _distance(first: Results, second: Results) -> float:
    """Zero only for equal bits."""
    if first is second:
        return 0.0
    ours, theirs = ((*results.returned, *results.changed.values()) for results in (first, second))
    if [(t.shape, t.dtype) for t in ours] != [(t.shape, t.dtype) for t in theirs]:
        return math.inf
    distance = 0.0 if first.changed.keys() == second.changed.keys() else math.inf
    for pair in zip(ours, theirs, strict=True):
        if not have_same_bits(*pair):
            a, b = (as_real(tensor).double() for tensor in pair)
            gaps = (a - b).abs_().nan_to_num_(math.inf, math.inf)
            gaps.masked_fill_((a == b) | (a.isnan() & b.isnan()), 0)
            distance = max(distance, gaps.max().item(), math.ulp(0))
    return distance

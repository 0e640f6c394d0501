"""Calls an implementation in the ways that expose its faults. Knows nothing of the right answer."""

import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import equal

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.recipe import Arguments, Implementation
from cuda_cookbook.harness.check.guards import GuardedInputs, guarded_allocations
from cuda_cookbook.harness.check.inputs import as_tuple, tensors_in
from cuda_cookbook.harness.check.judge import malformed
from cuda_cookbook.harness.check.tolerance import Tensors

HOLD_CYCLES = 20_000_000  # about 10 ms: longer than the host takes to queue a call


@dataclass(frozen=True)
class Routine:
    repeats: int
    # Further calls, for a fault that shows only now and then, until either limit is reached.
    soak_calls: int = 0
    soak_s: float = 1.0
    # Stalls the caller's stream, so that work on any other runs out of order.
    hold_stream: bool = False
    contiguous_output: bool = False


@dataclass(frozen=True)
class Observation:
    # The first call's outputs and, if any repeat differed, those of the one that differed most.
    results: tuple[Tensors, ...] = ()
    fault: str | None = None


class _Fault(Exception):
    pass


def observe(
    implementation: Implementation, arguments: Arguments, decoy: Arguments, routine: Routine
) -> Observation:
    """`decoy` is another draw of the same case. Errors of the implementation pass through."""
    inputs = GuardedInputs(arguments)
    device = tensors_in(arguments)[0].device

    def call() -> Any:
        return implementation(*inputs.arguments.args, **inputs.arguments.kwargs)

    def snapshot(output: Any) -> Tensors:
        """What the next kernel on the caller's stream would read."""
        if fault := malformed(output, device, contiguous=routine.contiguous_output):
            raise _Fault(fault)
        dense = torch.contiguous_format
        return tuple(tensor.detach().clone(memory_format=dense) for tensor in as_tuple(output))

    # A result that is remembered by shape or address is now the decoy's.
    inputs.fill(decoy)
    call()
    _synchronize(device)

    try:
        if routine.hold_stream and device.type == "cuda":
            torch.cuda._sleep(HOLD_CYCLES)
        inputs.fill(arguments)
        with guarded_allocations() as allocations:
            output = call()
        first = snapshot(output)
        _synchronize(device)
        if fault := allocations.fault() or inputs.fault():
            raise _Fault(fault)
        if _distance(first, snapshot(output)):
            raise _Fault(
                "went on writing its output after it returned: work on another stream or thread "
                "must be joined to the caller's"
            )
        del output, allocations

        farthest, most = first, 0.0
        deadline = time.monotonic() + routine.soak_s
        for count in range(1, routine.repeats + routine.soak_calls):
            if count >= routine.repeats and time.monotonic() > deadline:
                break
            again = snapshot(call())
            if (distance := _distance(first, again)) > most:
                farthest, most = again, distance
        _synchronize(device)
        return Observation((first, farthest) if most else (first,), inputs.fault())
    except _Fault as fault:
        return Observation(fault=str(fault))
    except UnsupportedError as error:
        raise CookbookError(f"declined a case that it had just taken: {error}") from None


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _distance(first: Tensors, second: Tensors) -> float:
    """Zero only for equal bits."""
    if [(t.shape, t.dtype) for t in first] != [(t.shape, t.dtype) for t in second]:
        return math.inf
    distance = 0.0
    for a, b in zip(first, second, strict=True):
        if a.numel() and not equal(a.view(-1).view(torch.uint8), b.view(-1).view(torch.uint8)):
            gaps = (a.double() - b.double()).abs_().nan_to_num_(math.inf, math.inf)
            gaps.masked_fill_((a == b) | (a.isnan() & b.isnan()), 0)
            distance = max(distance, gaps.max().item(), math.ulp(0))
    return distance

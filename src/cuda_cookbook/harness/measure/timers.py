"""The two timers.

A timer takes one sample: back-to-back calls, their time divided by their number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import median
from time import perf_counter_ns
from typing import Any

import torch

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Implementation
from cuda_cookbook.harness.measure.schedule import Sample
from cuda_cookbook.runtime.interception import spin_cycles

FIRST_HOLD_US = 1000.0
HOLD_MARGIN = 1.15
HOLD_DECAY = 0.75  # forgets a slow sample within a few rounds
HOLD_ATTEMPTS = 4
ASSUMED_CLOCK_KHZ = 2.5e6  # where PyTorch does not say

# A process that has just woken runs its first call slowly, which would show in a short sample.
LEAD_IN_BELOW_US = 20e3


@dataclass(frozen=True)
class Calls:
    implementation: Implementation
    inputs: Sequence[Arguments]
    # Queues what must come just before: new values, the cache's state. What it returns stays
    # allocated during the calls.
    prepare: Callable[[], object]
    finish: Callable[[list[Any]], None]  # gets the outputs the moment that the clock stops
    keeps_outputs_apart: bool = True
    # Undoes `prepare` before another attempt, or work that jumps ahead would find the new values.
    take_back: Callable[[], None] = lambda: None


class WallClock:
    """Times the host and every stream together. For the CPU, and for code that synchronises."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._needs_lead_in = False

    def sample(self, calls: Calls) -> Sample:
        if self._needs_lead_in:  # on the old values, so that it computes nothing in advance
            calls.implementation(*calls.inputs[0].args, **calls.inputs[0].kwargs)
        _occupied = calls.prepare()
        self._drain()
        started = perf_counter_ns()
        outputs, stamps = _make_calls(calls)
        self._drain()
        elapsed_us = (perf_counter_ns() - started) / 1e3
        calls.finish(outputs)
        self._drain()
        self._needs_lead_in = elapsed_us < LEAD_IN_BELOW_US
        return Sample(elapsed_us / len(calls.inputs), _host_us(stamps))

    def _drain(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)


class HeldEvents:
    """CUDA events round calls that were all queued while a spinning kernel held the stream.

    The host's launch time is thus left out. The hold ends by itself, so code that synchronises
    cannot deadlock; it shows as a hold that always runs out first.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._queueing_us = FIRST_HOLD_US
        self._start, self._end = _event(), _event()

    def sample(self, calls: Calls) -> Sample:
        hold_us = HOLD_MARGIN * self._queueing_us
        for attempt in range(HOLD_ATTEMPTS):
            if attempt:
                calls.take_back()
                torch.cuda.synchronize(self._device)
            sample, queueing_us = self._attempt(calls, hold_us)
            if sample.held:
                self._queueing_us = max(queueing_us, HOLD_DECAY * self._queueing_us)
                break
            hold_us = 2 * max(hold_us, queueing_us)
        return sample

    def _attempt(self, calls: Calls, hold_us: float) -> tuple[Sample, float]:
        stream = torch.cuda.current_stream(self._device)
        started = perf_counter_ns()
        spin(self._device, hold_us)
        # New values arrive behind the hold: work that jumps ahead on another stream reads old ones.
        _occupied = calls.prepare()
        self._start.record(stream)
        outputs, stamps = _make_calls(calls)
        self._end.record(stream)
        # Outputs are copied in the stream's order: work that lags on another stream is missed.
        calls.finish(outputs)
        held = not self._start.query()
        queueing_us = (perf_counter_ns() - started) / 1e3
        torch.cuda.synchronize(self._device)
        if torch.cuda.current_stream(self._device) != stream:
            raise CookbookError("switched to another stream and did not switch back")
        elapsed_us = 1e3 * self._start.elapsed_time(self._end)
        return Sample(elapsed_us / len(calls.inputs), _host_us(stamps), held), queueing_us


def spin(device: torch.device, microseconds: float) -> None:
    """Queues a one-thread kernel that waits about this long; longer where the clock is down."""
    spin_cycles(int(microseconds * _peak_clock_mhz(device)))


@cache
def _peak_clock_mhz(device: torch.device) -> float:
    return getattr(torch.cuda.get_device_properties(device), "clock_rate", ASSUMED_CLOCK_KHZ) / 1e3


def _event() -> torch.cuda.Event:
    return torch.cuda.Event(enable_timing=True)


def _make_calls(calls: Calls) -> tuple[list[Any], list[int]]:
    outputs: list[Any] = []
    stamps = [perf_counter_ns()]
    for arguments in calls.inputs:
        if not calls.keeps_outputs_apart:
            outputs.clear()
        outputs.append(calls.implementation(*arguments.args, **arguments.kwargs))
        stamps.append(perf_counter_ns())
    return outputs, stamps


def _host_us(stamps: list[int]) -> float:
    """The median call, since the first one after a wait finds the host's caches cold."""
    return median(after - before for before, after in pairwise(stamps)) / 1e3

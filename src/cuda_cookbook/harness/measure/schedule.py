"""How many calls and rounds a contender gets."""

import math
from dataclasses import dataclass
from typing import Literal

from cuda_cookbook.core.params import Bench

TimerName = Literal["events", "wall-clock"]

# Two events add 2 to 3 µs to what lies between them, so a sample should be far longer.
SAMPLE_US = 400.0
MOST_CALLS = 32
MOST_SET_BYTES = 640e6

# Beyond these, a contender gets fewer warm-ups and rounds, in proportion. The first is for those
# that a speed-up is quoted on or against, and for everything on a CPU.
SLOW_CALL_US = 100e3
SLOW_ALSO_RAN_US = 2e3
FEWEST_SAMPLES = 10


@dataclass(frozen=True)
class Sample:
    call_us: float
    host_us: float
    held: bool = True  # False where the GPU may have waited for the host


@dataclass(frozen=True)
class Probe:
    timer: TimerName
    call_us: float  # roughly
    synchronises: bool = False


@dataclass(frozen=True)
class Pace:
    timer: TimerName
    calls: int  # in a sample
    sets: int  # of inputs: one for all if the cache is warm, else one a call and one for a lead-in
    warmups: int  # at least this many calls, in each process
    samples: int  # in all
    synchronises: bool

    def rounds(self, process: int, processes: int) -> int:
        share, left_over = divmod(self.samples, processes)
        return max(1, share + (process < left_over))


def most_calls(case_bytes: float) -> int:
    return max(1, min(MOST_CALLS, int(MOST_SET_BYTES // max(case_bytes, 1))))


def pace_for(
    probe: Probe,
    case_bytes: float,
    bench: Bench,
    *,
    is_also_ran: bool = False,
    beside_candidate: bool = False,
) -> Pace:
    call_us = max(probe.call_us, 1e-3)
    share = min(1.0, (SLOW_ALSO_RAN_US if is_also_ran else SLOW_CALL_US) / call_us)
    calls = min(most_calls(case_bytes), math.ceil(SAMPLE_US / call_us))
    if beside_candidate and bench.cache == "warm":
        calls = 1  # a second call would repeat its inputs, and could be answered from memory
    has_lead_in = probe.timer == "events" and calls > 1
    return Pace(
        probe.timer,
        calls=calls,
        sets=calls + has_lead_in if bench.cache == "cold" else 1,
        warmups=int(bench.warmups * share),
        samples=max(FEWEST_SAMPLES, math.ceil(bench.samples * share)),
        synchronises=probe.synchronises,
    )


def warmup_seeds(seed: int, sets: int) -> tuple[int, ...]:
    return tuple(seed + index for index in range(sets))

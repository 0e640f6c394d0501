"""How many calls and rounds a contender gets, in which order, and on which inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import Bench, Params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.results.receipts.bench import GpuState
from cuda_cookbook.results.receipts.common import Check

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

RANDOM_AUDITS = 2  # of a candidate in each process, beside the two fixed ones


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
    works_in_place: bool = False


@dataclass(frozen=True)
class SamplePlan:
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


def plan_samples(
    probe: Probe,
    case_bytes: float,
    bench: Bench,
    *,
    is_also_ran: bool = False,
    beside_candidate: bool = False,
) -> SamplePlan:
    call_us = max(probe.call_us, 1e-3)
    share = min(1.0, (SLOW_ALSO_RAN_US if is_also_ran else SLOW_CALL_US) / call_us)
    calls = min(most_calls(case_bytes), math.ceil(SAMPLE_US / call_us))
    if (beside_candidate or probe.works_in_place) and bench.cache == "warm":
        calls = 1  # a second call would get the same inputs, or those that the first has changed
    has_lead_in = probe.timer == "events" and calls > 1
    return SamplePlan(
        probe.timer,
        calls=calls,
        sets=calls + has_lead_in if bench.cache == "cold" else 1,
        warmups=int(bench.warmups * share),
        samples=max(FEWEST_SAMPLES, math.ceil(bench.samples * share)),
        synchronises=probe.synchronises,
    )


def warmup_seeds(seed: int, sets: int) -> tuple[int, ...]:
    return tuple(seed + index for index in range(sets))


@dataclass
class Measurement:
    contender: Contender
    checks: list[Check] = field(default_factory=list)
    skipped: str | None = None  # the reason
    is_fatal: bool = False  # it hung or crashed
    plan: SamplePlan | None = None
    samples: dict[int, list[Sample]] = field(default_factory=dict)  # by process
    gpu_states: list[GpuState] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return not all(check.passed for check in self.checks)

    @property
    def is_running(self) -> bool:
        return self.skipped is None and not self.has_failed

    @property
    def samples_us(self) -> tuple[tuple[float, ...], ...]:
        """As stored, so that every statistic can be computed again from the receipt."""
        return tuple(
            tuple(significant(max(sample.call_us, 1e-3)) for sample in rounds)
            for rounds in self.samples.values()
        )


@dataclass(frozen=True)
class ScheduledSample:
    entry: Measurement
    plan: SamplePlan
    seeds: tuple[int, ...]  # one for each input set
    audited: int | None  # the set whose output is kept

    @property
    def audited_seed(self) -> int:
        assert self.audited is not None
        return self.seeds[self.audited]


def schedule_samples(
    entries: Sequence[Measurement], case: Case, params: Params, process: int, auditing_process: int
) -> list[ScheduledSample]:
    """Round after round, each in a new order. Our own code is audited in one process only."""
    seed, is_auditing = params.seed, process == auditing_process
    # Beside a candidate, everybody gets new values in every round, so that all fare alike.
    redraws = any(entry.contender.kind == "candidate" for entry in entries)

    def seeds(sets: int, number: int) -> tuple[int, ...]:
        if redraws:
            return _unseen_seeds(seed, sets, process, number)
        changed = _unseen_seeds(seed, 1, process, 0) if is_auditing else ()
        return changed + warmup_seeds(seed, sets)[len(changed) :]

    rounds: dict[int, list[ScheduledSample]] = {}
    for entry in entries:
        plan = entry.plan
        assert plan is not None
        count = plan.rounds(process, params.bench.processes)
        audits = {0: 0} if is_auditing else {}
        if entry.contender.kind == "candidate":
            audits = _draw_audits(seed, process, count, min(plan.calls, plan.sets))
        for number in range(count):
            turn = ScheduledSample(entry, plan, seeds(plan.sets, number), audits.get(number))
            rounds.setdefault(number, []).append(turn)
    order = Random(f"order {seed} {case.name} {process}")
    return [turn for turns in rounds.values() for turn in order.sample(turns, len(turns))]


def _unseen_seeds(seed: int, sets: int, process: int, number: int) -> tuple[int, ...]:
    """Seeds for one round, which no other round or process has."""
    first = Random(f"{seed} {process} {number}").getrandbits(62)
    return tuple(first + index for index in range(sets))


def _draw_audits(seed: int, process: int, rounds: int, sets: int) -> dict[int, int]:
    """Which input set's output is checked, by round.

    Work on another stream is surest to start too early for a sample's first call, which gets the
    last set, and to finish too late for its last call, which gets set 0. So both are checked.
    """
    random = Random(f"audits {seed} {process}")
    audits = {
        int(random.random() * rounds): int(random.random() * sets) for _ in range(RANDOM_AUDITS)
    }
    return audits | {0: sets - 1} | {rounds - 1: 0}


def significant(value: float) -> float:
    return float(f"{value:.5g}")

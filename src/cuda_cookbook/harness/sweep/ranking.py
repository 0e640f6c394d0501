"""Orders points. Each GPU model and case is a contest of its own."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cuda_cookbook.core.statistics import Estimate
from cuda_cookbook.harness.sweep.job import Point
from cuda_cookbook.results.receipts.bench import Timing
from cuda_cookbook.results.receipts.common import Subject


@dataclass(frozen=True)
class Contest:
    gpu: str | None  # None for the CPU
    case: str


@dataclass(frozen=True)
class Standing:
    subject: Subject
    median_us: Estimate
    speedup: Estimate | None  # over the fastest baseline of its own job


def rank(points: Iterable[Point]) -> dict[Contest, list[Standing]]:
    """Best first."""
    contests = defaultdict(list)
    for point in points:
        if point.dropped:
            continue
        receipt = point.receipts[0]
        for result in receipt.cases:
            if result.timing:
                contest = Contest(receipt.machine.gpu, result.case.name)
                contests[contest].append(_standing(point.subject, result.timing))
    return {contest: _best_first(standings) for contest, standings in contests.items()}


def is_clear_win(standings: Sequence[Standing]) -> bool:
    """True where the first one's interval lies above every other's."""
    first, *others = _merits(standings)
    return all(first.low > other.high for other in others)


def _standing(subject: Subject, timing: Timing) -> Standing:
    median_us = Estimate(timing.statistics.median_us, *timing.statistics.ci95_us)
    speedup = next((s for s in timing.speedups if s.against == timing.fastest_baseline), None)
    return Standing(subject, median_us, Estimate(speedup.ratio, *speedup.ci95) if speedup else None)


def _best_first(standings: Sequence[Standing]) -> list[Standing]:
    merits = _merits(standings)
    return [standings[i] for i in sorted(range(len(merits)), key=lambda i: -merits[i].value)]


def _merits(standings: Sequence[Standing]) -> list[Estimate]:
    """Speed-ups, which cancel a slow node or a slow minute. Without baselines, plain speed."""
    speedups = [standing.speedup for standing in standings if standing.speedup]
    if len(speedups) == len(standings):
        return speedups
    times = [standing.median_us for standing in standings]
    return [Estimate(1 / time.value, 1 / time.high, 1 / time.low) for time in times]

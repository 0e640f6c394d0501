"""The gate's rule, as pure functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import exp, hypot, log
from typing import Literal, get_args

from cuda_cookbook.core.params import Gate
from cuda_cookbook.core.statistics import Estimate, independent_ratio
from cuda_cookbook.results.gate.drift import allowance
from cuda_cookbook.results.gate.ranks import RankTest, rank_test
from cuda_cookbook.results.gate.timings import Timings

# In order of precedence.
Verdict = Literal["regressed", "improved", "maintained", "inconclusive"]


@dataclass(frozen=True)
class CaseVerdict:
    verdict: Verdict
    ratio: float  # new time over old: above 1 is slower
    ratio_ci95: tuple[float, float]
    new_median_us: float
    new_ci95_us: tuple[float, float]
    old_median_us: float
    old_ci95_us: tuple[float, float]
    cliffs_delta: float | None  # None where a side has no samples
    p_value: float | None


def compare_cases(pairs: Sequence[tuple[Timings, Timings]], gate: Gate) -> list[CaseVerdict]:
    """One verdict for each (new, old) pair."""
    if not pairs:
        return []
    log_ratios = [log(new.median_us.value / old.median_us.value) for new, old in pairs]
    drift = allowance(gate.drift_percent, log_ratios)
    return [_compare(new, old, gate, drift) for new, old in pairs]


def overall(cases: Iterable[CaseVerdict]) -> Verdict:
    return min((case.verdict for case in cases), key=get_args(Verdict).index)


def _compare(new: Timings, old: Timings, gate: Gate, drift: float) -> CaseVerdict:
    new_us, old_us = _with_drift(new, drift), _with_drift(old, drift)
    ratio = independent_ratio(new_us, old_us)
    disjoint = new_us.low > old_us.high or old_us.low > new_us.high
    ranks = rank_test(new.samples_us, old.samples_us) if new.samples_us and old.samples_us else None
    return CaseVerdict(
        verdict=_rule(ratio.value, disjoint, ranks, gate),
        ratio=ratio.value,
        ratio_ci95=ratio.ci95,
        new_median_us=new_us.value,
        new_ci95_us=new_us.ci95,
        old_median_us=old_us.value,
        old_ci95_us=old_us.ci95,
        cliffs_delta=ranks.cliffs_delta if ranks else None,
        p_value=ranks.p_value if ranks else None,
    )


def _rule(ratio: float, disjoint: bool, ranks: RankTest | None, gate: Gate) -> Verdict:
    if not disjoint:
        return "inconclusive"
    if ratio > gate.regressed_above:
        return "regressed"
    if ranks is None:
        return "inconclusive"
    if abs(ranks.cliffs_delta) < gate.min_cliffs_delta or ranks.p_value >= gate.max_p_value:
        return "inconclusive"
    return "improved" if ratio <= gate.improved_at_most else "maintained"


def _with_drift(timings: Timings, drift: float) -> Estimate:
    median = timings.median_us
    if timings.processes > 1:
        return median
    below, above = (hypot(log(end / median.value), drift) for end in median.ci95)
    return Estimate(median.value, median.value * exp(-below), median.value * exp(above))

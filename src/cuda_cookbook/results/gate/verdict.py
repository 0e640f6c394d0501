"""The gate's rule, as pure functions.

Each quantity that decides moves one way only as a new sample grows, so a slower run never gets a
softer verdict. Keep it so.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import exp, hypot, log, sqrt
from statistics import NormalDist
from typing import Literal, get_args

import numpy as np

from cuda_cookbook.core.params import Gate
from cuda_cookbook.core.statistics import Estimate, independent_ratio, monotone_lower_bound
from cuda_cookbook.results.gate.side import Timings

# In order of precedence.
Verdict = Literal["regressed", "improved", "maintained", "inconclusive"]

NORMAL = NormalDist()
Z_95 = NORMAL.inv_cdf(0.975)

# The chance that drift alone makes any case of a file regress.
FALSE_ALARM_RATE = 0.005

# From this many cases on, their scatter says how much they drift apart. The estimate is rough,
# so it is doubled before it is trusted.
MIN_CASES_FOR_SCATTER = 10
SCATTER_MARGIN = 2
SCATTER_QUANTILE = 0.1

# Fewer processes can all be slower than the other side's by chance: one time in 70 for four a
# side, and one in 252 for five.
ENOUGH_PROCESSES = 5
LOWER, UPPER = 1, -1


@dataclass(frozen=True)
class CaseVerdict:
    verdict: Verdict
    change: str | None  # such as "9.4% faster"; None where it is inconclusive
    ratio: float  # new time over old: above 1 is slower
    ratio_ci95: tuple[float, float]
    new_median_us: float
    new_ci95_us: tuple[float, float]
    old_median_us: float
    old_ci95_us: tuple[float, float]
    cliffs_delta: float | None  # +1 where every new sample is above every old one
    p_value: float | None  # two-sided; both are None where a side has no samples


def compare_cases(pairs: Sequence[tuple[Timings, Timings]], gate: Gate) -> list[CaseVerdict]:
    """One verdict for each (new, old) pair."""
    if not pairs:
        return []
    log_ratios = [log(new.median_us.value / old.median_us.value) for new, old in pairs]
    to_slow = _drift_allowance(gate.drift_percent, log_ratios)
    to_gain = _drift_allowance(gate.drift_percent, [-value for value in log_ratios])
    ranks = _rank_tests(pairs)
    return [_compare(*pair, ranks.get(i), gate, to_slow, to_gain) for i, pair in enumerate(pairs)]


def overall(cases: Iterable[CaseVerdict]) -> Verdict:
    return min((case.verdict for case in cases), key=get_args(Verdict).index)


def _rank_tests(pairs: Sequence[tuple[Timings, Timings]]) -> dict[int, tuple[float, float]]:
    """Cliff's δ and the Mann-Whitney p, by the index of each pair that has samples."""
    from scipy.stats import mannwhitneyu  # slow to import, and a bad file never gets here

    by_sizes = defaultdict(list)  # one call serves all the pairs of one size
    for index, (new, old) in enumerate(pairs):
        if new.samples_us and old.samples_us:
            by_sizes[len(new.samples_us), len(old.samples_us)].append(index)
    found = {}
    for (news, olds), indices in by_sizes.items():
        sides = ([pairs[index][side].samples_us for index in indices] for side in (0, 1))
        result = mannwhitneyu(*sides, method="asymptotic", axis=1)
        for index, u, p_value in zip(indices, result.statistic, result.pvalue, strict=True):
            found[index] = float((2 * u - news * olds) / (news * olds)), float(p_value)
    return found


def _compare(
    new: Timings,
    old: Timings,
    ranks: tuple[float, float] | None,
    gate: Gate,
    to_slow: float,
    to_gain: float,
) -> CaseVerdict:
    """`to_slow` and `to_gain` are the allowances for drift in each direction."""
    new_us, old_us = _with_drift(new, to_slow, to_gain), _with_drift(old, to_gain, to_slow)
    ratio = independent_ratio(new_us, old_us)
    is_slower = _bound(new, LOWER, to_slow, gate) > _bound(old, UPPER, to_slow, gate)
    is_faster = _bound(new, UPPER, to_gain, gate) < _bound(old, LOWER, to_gain, gate)
    cliffs_delta, p_value = ranks or (None, None)
    is_clear = False
    if cliffs_delta is not None and p_value is not None:
        agreement = cliffs_delta if is_slower else -cliffs_delta
        is_clear = agreement >= gate.min_cliffs_delta and p_value < gate.max_p_value
    verdict = _rule(ratio.value, is_slower or is_faster, is_clear, gate)
    change = f"{abs(ratio.value - 1):.1%} {'slower' if is_slower else 'faster'}"
    return CaseVerdict(
        verdict=verdict,
        change=None if verdict == "inconclusive" else change,
        ratio=ratio.value,
        ratio_ci95=ratio.ci95,
        new_median_us=new_us.value,
        new_ci95_us=new_us.ci95,
        old_median_us=old_us.value,
        old_ci95_us=old_us.ci95,
        cliffs_delta=cliffs_delta,
        p_value=p_value,
    )


def _rule(ratio: float, disjoint: bool, ranks_are_clear: bool, gate: Gate) -> Verdict:
    if not disjoint:
        return "inconclusive"
    if ratio > gate.regressed_above:
        return "regressed"
    if not ranks_are_clear:
        return "inconclusive"
    return "improved" if ratio <= gate.improved_at_most else "maintained"


def _bound(timings: Timings, end: int, allowance: float, gate: Gate) -> float:
    """One end of the median's interval, which a process far on the other side cannot push out."""
    if timings.processes == 1:
        widened = _with_drift(timings, allowance, allowance)
        return widened.low if end == LOWER else widened.high
    # Processes that agree by luck still get a margin.
    drift = allowance if timings.processes < ENOUGH_PROCESSES else gate.drift_percent / 100
    margin = drift / sqrt(timings.processes)
    bound = exp(end * monotone_lower_bound(end * np.log(timings.process_medians_us), margin))
    return (min if end == LOWER else max)(bound, timings.median_us.value)


def _with_drift(timings: Timings, down: float, up: float) -> Estimate:
    median = timings.median_us
    if timings.processes > 1:
        return median
    below = hypot(log(median.low / median.value), down)
    above = hypot(log(median.high / median.value), up)
    return Estimate(median.value, median.value * exp(-below), median.value * exp(above))


def _drift_allowance(drift_percent: float, log_ratios: Sequence[float]) -> float:
    """The half-width, in logarithms, that one process must clear to be called slower.

    For one case it is the drift's own 95% interval. Each further case is a further chance of a
    false alarm, so it grows with their number, unless the cases are seen to hold still.
    """
    drift = drift_percent / 100
    drift_apart = drift
    if len(log_ratios) >= MIN_CASES_FOR_SCATTER:
        drift_apart = min(drift, SCATTER_MARGIN * _scatter(log_ratios) / sqrt(2))
    z_any_case = NORMAL.inv_cdf(1 - FALSE_ALARM_RATE / len(log_ratios))
    # A ratio drifts √2 times as far as one median, and two half-widths must span that.
    return max(Z_95 * drift, z_any_case * drift_apart / sqrt(2))


def _scatter(log_ratios: Sequence[float]) -> float:
    """A standard deviation, from the cases that got faster: a slowdown cannot inflate it."""
    fastest = float(np.quantile(log_ratios, SCATTER_QUANTILE))
    return max(0, fastest / NORMAL.inv_cdf(SCATTER_QUANTILE))

"""The gate's rule, as pure functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import exp, hypot, log, sqrt
from statistics import NormalDist, median
from typing import Literal, get_args

from scipy.stats import mannwhitneyu

from cuda_cookbook.core.params import Gate
from cuda_cookbook.core.statistics import Estimate, independent_ratio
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


@dataclass(frozen=True)
class CaseVerdict:
    verdict: Verdict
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
    drift = _drift_allowance(gate.drift_percent, log_ratios)
    return [_compare(new, old, gate, drift) for new, old in pairs]


def overall(cases: Iterable[CaseVerdict]) -> Verdict:
    return min((case.verdict for case in cases), key=get_args(Verdict).index)


def _compare(new: Timings, old: Timings, gate: Gate, drift: float) -> CaseVerdict:
    new_us, old_us = _with_drift(new, drift), _with_drift(old, drift)
    ratio = independent_ratio(new_us, old_us)
    disjoint = new_us.low > old_us.high or old_us.low > new_us.high
    cliffs_delta = p_value = None
    is_clear = False
    if new.samples_us and old.samples_us:
        u, p_value = map(float, mannwhitneyu(new.samples_us, old.samples_us, method="asymptotic"))
        pairs = len(new.samples_us) * len(old.samples_us)
        cliffs_delta = (2 * u - pairs) / pairs
        is_clear = abs(cliffs_delta) >= gate.min_cliffs_delta and p_value < gate.max_p_value
    return CaseVerdict(
        verdict=_rule(ratio.value, disjoint, is_clear, gate),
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


def _with_drift(timings: Timings, drift: float) -> Estimate:
    median = timings.median_us
    if timings.processes > 1:
        return median
    below, above = (hypot(log(end / median.value), drift) for end in median.ci95)
    return Estimate(median.value, median.value * exp(-below), median.value * exp(above))


def _drift_allowance(drift_percent: float, log_ratios: Sequence[float]) -> float:
    """The half-width, in logarithms, to add to the interval of one process: it shows no drift.

    For one case it is the drift's own 95% interval. Each further case is a further chance of a
    false alarm, so it grows with their number, unless the cases are seen to move together.
    """
    drift = drift_percent / 100
    drift_apart = drift
    if len(log_ratios) >= MIN_CASES_FOR_SCATTER:
        drift_apart = min(drift, SCATTER_MARGIN * _scatter(log_ratios) / sqrt(2))
    z_any_case = NORMAL.inv_cdf(1 - FALSE_ALARM_RATE / len(log_ratios))
    # A ratio drifts √2 times as far as one median, and two half-widths must span that.
    return max(Z_95 * drift, z_any_case * drift_apart / sqrt(2))


def _scatter(values: Sequence[float]) -> float:
    """A standard deviation that a few real changes do not inflate."""
    centre = median(values)
    return median(abs(value - centre) for value in values) / NORMAL.inv_cdf(0.75)

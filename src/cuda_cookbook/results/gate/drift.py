"""How far the same code may move between two processes that are each seen only once.

Several processes show their own drift. One cannot, so its interval is widened by an allowance.
"""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist, median

NORMAL = NormalDist()
Z_95 = NORMAL.inv_cdf(0.975)

# The chance that drift alone makes any case of a file regress.
FALSE_ALARM_RATE = 0.005

# From this many cases on, their scatter says how much they drift apart. The estimate is rough,
# so it is doubled before it is trusted.
MIN_CASES_FOR_SCATTER = 10
SCATTER_MARGIN = 2


def allowance(drift_percent: float, log_ratios: Sequence[float]) -> float:
    """The half-width to add to a median's interval, in logarithms, given every case's ratio.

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

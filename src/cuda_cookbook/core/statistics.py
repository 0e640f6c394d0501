"""Medians, ratios and their 95% intervals. Pure functions; needs no torch.

Samples come grouped by process, because those of one process share its luck with memory placement
and clocks. Intervals therefore resample whole processes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

Samples = Sequence[Sequence[float]]  # [process][round], all above zero

TAIL = 0.025
OUTLIER_FENCE = 3.0  # Tukey's "far out", in interquartile ranges
SMALLEST_OUTLIER = 0.05  # of the median; steady kernels have a range of almost nothing


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @property
    def ci95(self) -> tuple[float, float]:
        return self.low, self.high


def median_interval(samples: Samples, *, resamples: int, seed: int) -> Estimate:
    """The median of all samples. One process gives the plain percentile bootstrap."""
    pooled = np.concatenate(samples)
    median = float(np.median(pooled))
    if len(samples) == 1:
        low, high = _percentile_interval(pooled, resamples, seed)
    else:
        low, high = _interval_over_processes(samples, resamples, seed)
    return Estimate(median, min(low, median), max(high, median))


def paired_ratio(above: Samples, below: Samples, *, resamples: int, seed: int) -> Estimate:
    """`above` over `below` round by round, for contenders that were interleaved in one run."""
    ratios = [
        [a / b for a, b in zip(these, those, strict=False)]  # a slow contender has fewer rounds
        for these, those in zip(above, below, strict=True)
    ]
    return median_interval(ratios, resamples=resamples, seed=seed)


def independent_ratio(above: Estimate, below: Estimate) -> Estimate:
    """`above` over `below` for separate runs: their relative margins add in quadrature."""
    ratio = above.value / below.value
    down = math.hypot(math.log(above.value / above.low), math.log(below.high / below.value))
    up = math.hypot(math.log(above.high / above.value), math.log(below.value / below.low))
    return Estimate(ratio, ratio * math.exp(-down), ratio * math.exp(up))


def monotone_lower_bound(values: ArrayLike, least_margin: float = 0.0) -> float:
    """A bound on the mean of two or more values that never falls when one of them rises.

    Student's bound does fall, since a far value widens it by more than it moves the mean. This is
    the best Student's bound that any cap on the values gives. `least_margin` adds in quadrature.
    """
    ordered = np.sort(values)
    count, rises = len(ordered), ordered - ordered[0]
    factor = _students_t(count) ** 2 / (count * (count - 1))
    # Entry i has its cap between values i and i + 1, where the bound is concave in the cap.
    below = np.arange(1, count + 1)
    capped_share = 1 - below / count
    mean = np.cumsum(rises) / below
    squares = np.maximum(np.cumsum(rises**2) - below * mean**2, 0) + least_margin**2 / factor
    curvature = factor * below**2 - below * capped_share
    peak = np.where(curvature > 0, np.sqrt(squares / np.maximum(curvature, 1e-12)), np.inf)
    step = np.clip(mean + peak, rises, [*rises[1:], rises[-1]]) - mean
    margin = np.sqrt(factor * (squares + below * capped_share * step**2))
    return float(ordered[0] + np.max(mean + capped_share * step - margin))


def percentile(samples: Samples, percent: float) -> float:
    return float(np.percentile(np.concatenate(samples), percent))


def variation_percent(samples: Samples) -> float:
    pooled = np.concatenate(samples)
    return float(100 * pooled.std(ddof=1) / pooled.mean()) if len(pooled) > 1 else 0.0


def outliers(samples: Samples) -> tuple[tuple[int, int], ...]:
    """The (process, round) of each sample far from the rest. None is ever dropped."""
    lower, median, upper = np.percentile(np.concatenate(samples), [25, 50, 75])
    margin = max(OUTLIER_FENCE * (upper - lower), SMALLEST_OUTLIER * median)
    return tuple(
        (process, turn)
        for process, rounds in enumerate(samples)
        for turn, sample in enumerate(rounds)
        if not lower - margin <= sample <= upper + margin
    )


def _interval_over_processes(samples: Samples, resamples: int, seed: int) -> tuple[float, float]:
    # Percentiles of a bootstrap over five values cover about 84%, not 95%. So the bootstrap gives
    # the standard error, less its small-sample bias, and Student's t gives the width.
    logs = np.sort(np.log([np.median(rounds) for rounds in samples]))
    count = len(logs)
    means = logs[_resampled_indices(count, resamples, seed)].mean(axis=0)
    margin = _students_t(count) * means.std() * math.sqrt(count / (count - 1))
    return math.exp(logs.mean() - margin), math.exp(logs.mean() + margin)


def _students_t(count: int) -> float:
    from scipy.special import stdtrit  # slow to import, and a bad file never gets here

    return float(stdtrit(count - 1, 1 - TAIL))


@lru_cache(maxsize=4)
def _resampled_indices(count: int, resamples: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).integers(count, size=(count, resamples))


def _percentile_interval(
    values: NDArray[np.float64], resamples: int, seed: int
) -> tuple[float, float]:
    # A resample's median needs only its middle ranks, and those of sorted uniform draws follow a
    # beta law. Drawing them directly is the same bootstrap at a cost that ignores the sample size.
    ordered, count = np.sort(values), len(values)
    random = np.random.default_rng(seed)
    rank = (count + 1) // 2
    lower = random.beta(rank, count - rank + 1, resamples)
    upper = lower if count % 2 else lower + (1 - lower) * random.beta(1, count - rank, resamples)
    middles = np.minimum((np.stack([lower, upper]) * count).astype(int), count - 1)
    low, high = np.quantile(ordered[middles].mean(axis=0), [TAIL, 1 - TAIL])
    return float(low), float(high)

"""Medians, ratios and their 95% intervals. Pure functions; needs no torch.

Samples come grouped by process, because those of one process share its luck with memory placement
and clocks. Intervals therefore resample whole processes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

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
    margin = stdtrit(count - 1, 1 - TAIL) * means.std() * math.sqrt(count / (count - 1))
    return math.exp(logs.mean() - margin), math.exp(logs.mean() + margin)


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

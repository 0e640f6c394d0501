"""Cliff's δ and the Mann-Whitney test, which both come from one count of pairs."""

from dataclasses import dataclass
from math import erfc, sqrt

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class RankTest:
    cliffs_delta: float  # +1 where every new sample is above every old one
    p_value: float  # two-sided


def rank_test(new: ArrayLike, old: ArrayLike) -> RankTest:
    """scipy's asymptotic `mannwhitneyu`, without the second that importing scipy.stats takes."""
    new, old = np.asarray(new), np.sort(old)
    pairs, count = new.size * old.size, new.size + old.size
    below = int(np.searchsorted(old, new, side="left").sum())
    above = pairs - int(np.searchsorted(old, new, side="right").sum())

    ties = np.unique(np.concatenate([new, old]), return_counts=True)[1].astype(float)
    variance = pairs / 12 * (count + 1 - float((ties**3 - ties).sum()) / (count * (count - 1)))
    distance = max(abs(below - above) / 2 - 0.5, 0)  # from U's mean, less the continuity correction
    p_value = erfc(distance / sqrt(2 * variance)) if distance else 1.0
    return RankTest((below - above) / pairs, p_value)

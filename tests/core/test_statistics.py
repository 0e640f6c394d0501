import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import sem, t

from cuda_cookbook.core import statistics
from cuda_cookbook.core.statistics import monotone_lower_bound

BOOTSTRAP = {"resamples": 10_000, "seed": 42}

times = st.floats(1e-2, 1e6)
runs = st.lists(st.lists(times, min_size=3, max_size=9), min_size=1, max_size=6)
examples = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def drifting(random, processes=5):
    """Round a true median of 100."""
    return 100 * np.exp(
        random.normal(0, 0.01, (processes, 1)) + random.normal(0, 0.02, (processes, 20))
    )


@pytest.mark.parametrize("count", [11, 100])
def test_one_process_gets_scipys_percentile_bootstrap(count):
    samples = np.random.default_rng(0).lognormal(3, 0.1, count)
    theirs = scipy.stats.bootstrap(
        (samples,), np.median, n_resamples=10_000, method="percentile", random_state=1
    )
    ours = statistics.median_interval([samples], **BOOTSTRAP)
    assert ours.value == np.median(samples)
    assert ours.ci95 == pytest.approx(tuple(theirs.confidence_interval), rel=2e-3)


def test_several_processes_get_students_interval_on_their_medians():
    samples = drifting(np.random.default_rng(0))
    theirs = scipy.stats.ttest_1samp(np.log(np.median(samples, axis=1)), 0).confidence_interval()
    ours = statistics.median_interval(samples, **BOOTSTRAP)
    assert ours.ci95 == pytest.approx(tuple(np.exp(theirs)), rel=5e-4)


def test_the_interval_covers_the_true_median_95_times_in_100_though_processes_drift():
    random = np.random.default_rng(0)
    estimates = [statistics.median_interval(drifting(random), **BOOTSTRAP) for _ in range(800)]
    assert 0.93 <= np.mean([e.low <= 100 <= e.high for e in estimates]) <= 0.97


def test_pairing_cancels_what_both_contenders_suffer():
    base = drifting(np.random.default_rng(0))
    ratio = statistics.paired_ratio(1.25 * base, base, **BOOTSTRAP)
    assert (ratio.value, *ratio.ci95) == pytest.approx((1.25,) * 3)


def test_variation_and_percentiles_agree_with_scipy():
    samples = drifting(np.random.default_rng(0))
    flat = samples.ravel()
    variation = 100 * scipy.stats.variation(flat, ddof=1)
    assert statistics.variation_percent(samples) == pytest.approx(variation)
    assert statistics.percentile(samples, 99) == pytest.approx(
        scipy.stats.scoreatpercentile(flat, 99)
    )


@examples
@given(runs, st.sampled_from([1e-3, 7.0, 1e3]))
def test_a_change_of_units_scales_the_interval(samples, factor):
    plain = statistics.median_interval(samples, **BOOTSTRAP)
    scaled = statistics.median_interval([np.multiply(s, factor) for s in samples], **BOOTSTRAP)
    assert plain.low <= plain.value <= plain.high
    assert scaled.ci95 == pytest.approx(tuple(factor * end for end in plain.ci95))


@examples
@given(runs, runs)
def test_swapping_two_runs_inverts_the_ratio_and_its_interval(first, second):
    a, b = (statistics.median_interval(samples, **BOOTSTRAP) for samples in (first, second))
    there, back = statistics.independent_ratio(a, b), statistics.independent_ratio(b, a)
    assert (there.value * back.value, there.low * back.high) == pytest.approx((1, 1))


@pytest.mark.parametrize("count", [2, 3, 5, 12])
@pytest.mark.parametrize("least_margin", [0, 0.5])
def test_the_monotone_bound_is_the_best_students_bound_under_any_cap(count, least_margin):
    for values in np.random.default_rng(count).standard_t(2, (20, count)):
        caps = np.r_[values, np.linspace(values.min(), values.max(), 4000)]
        capped = np.minimum(values, caps[:, None])
        margins = np.hypot(t.ppf(0.975, count - 1) * sem(capped, axis=1), least_margin)
        expected = (capped.mean(axis=1) - margins).max()
        assert monotone_lower_bound(values, least_margin) == pytest.approx(expected, abs=1e-3)

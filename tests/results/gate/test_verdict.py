import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.paths import DEFAULT_PARAMS
from cuda_cookbook.results.gate.side import Timings
from cuda_cookbook.results.gate.verdict import compare_cases, overall

DEFAULTS = load_params(DEFAULT_PARAMS)
PARAMS = DEFAULTS.model_copy(update={"bench": DEFAULTS.bench.model_copy(update={"resamples": 300})})


def draw(random, factor=1.0, processes=5, drift=0.01, noise=0.02):
    logs = random.normal(0, drift, (processes, 1))
    return 40 * factor * np.exp(logs + random.normal(0, noise, (processes, 100 // processes)))


def timings(samples):
    return Timings.of(samples.tolist(), PARAMS)


def judge(new, old):
    return compare_cases([(timings(new), timings(old))], PARAMS.gate)[0]


def test_identical_constant_samples_are_inconclusive():
    result = judge(np.full((5, 20), 40.0), np.full((5, 20), 40.0))
    assert (result.verdict, result.cliffs_delta, result.p_value) == ("inconclusive", 0, 1)


@pytest.mark.parametrize(
    ("factor", "verdict"),
    [
        (1.04, "regressed"),
        (1.02, "maintained"),
        (1.0, "inconclusive"),
        (0.93, "maintained"),
        (0.89, "improved"),
    ],
)
def test_steady_timings_follow_the_thresholds(factor, verdict):
    old = draw(np.random.default_rng(2), drift=0.001, noise=0.005)
    assert judge(factor * old, old).verdict == verdict


def test_a_gain_in_the_median_with_a_small_cliffs_delta_is_inconclusive():
    new = np.array([[30.0] * 12 + [90.0] * 8] * 5)
    result = judge(new, np.full((5, 20), 40.0))
    assert (result.ratio, result.cliffs_delta, result.verdict) == (0.75, -0.2, "inconclusive")


pairs = st.tuples(st.integers(0, 999), st.floats(0.7, 1.4), st.sampled_from([1, 2, 5]))


def drawn(pair):
    seed, factor, processes = pair
    random = np.random.default_rng(seed)
    return draw(random, factor, processes), draw(random)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(pairs)
def test_swapping_the_files_inverts_the_result(pair):
    new, old = drawn(pair)
    forward, backward = judge(new, old), judge(old, new)
    assert forward.ratio * backward.ratio == pytest.approx(1)
    assert forward.ratio_ci95[0] * backward.ratio_ci95[1] == pytest.approx(1)
    assert (forward.cliffs_delta, forward.p_value) == (-backward.cliffs_delta, backward.p_value)
    assert forward.verdict != "improved" or backward.verdict == "regressed"


@settings(derandomize=True, deadline=None, max_examples=40)
@given(pairs, st.sampled_from([1e-6, 1e-3, 1e3]))
def test_a_change_of_units_changes_nothing(pair, unit):
    new, old = drawn(pair)
    plain, scaled = judge(new, old), judge(new * unit, old * unit)
    assert (scaled.verdict, scaled.cliffs_delta) == (plain.verdict, plain.cliffs_delta)
    assert scaled.ratio_ci95 == pytest.approx(plain.ratio_ci95)


def simulate(processes, cases, factor, trials):
    """Verdicts under 1% of drift, drawn afresh for each process and case."""
    random = np.random.default_rng(3)
    news, olds = ([timings(draw(random, f, processes)) for _ in range(200)] for f in (factor, 1))
    picks = random.integers(200, size=(trials, cases, 2))
    return [compare_cases([(news[a], olds[b]) for a, b in pick], PARAMS.gate) for pick in picks]


@pytest.mark.parametrize("processes", [1, 5])
@pytest.mark.parametrize(("cases", "trials"), [(1, 1000), (27, 300)])
def test_same_against_same_raises_an_alarm_in_at_most_one_percent(processes, cases, trials):
    results = simulate(processes, cases, 1, trials)
    assert np.mean([overall(result) in ("regressed", "improved") for result in results]) <= 0.01
    intervals = [case.ratio_ci95 for result in results for case in result]
    assert np.mean([low <= 1 <= high for low, high in intervals]) >= 0.93


@pytest.mark.parametrize(("factor", "verdict"), [(1.05, "regressed"), (0.85, "improved")])
def test_five_processes_name_a_planted_change_in_95_percent(factor, verdict):
    assert np.mean([overall(result) == verdict for result in simulate(5, 1, factor, 400)]) >= 0.95


def test_one_slow_case_is_named_among_single_processes_that_do_not_drift_apart():
    random = np.random.default_rng(4)
    factors = [1.05] + [1] * 26
    pairs = [[timings(draw(random, f, 1, 0, 0.01)) for f in (factor, 1)] for factor in factors]
    verdicts = [result.verdict for result in compare_cases(pairs, PARAMS.gate)]
    assert verdicts == ["regressed"] + ["inconclusive"] * 26

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.paths import DEFAULT_PARAMS
from cuda_cookbook.core.statistics import Estimate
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


@pytest.mark.parametrize("processes", [1, 2, 5])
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


@pytest.mark.parametrize(
    ("new", "old", "verdict"),
    [
        ([1.1, 1.1, 1.1, 1.1, 1.5], [1] * 5, "regressed"),
        ([1.05, 1.1, 1.5, 3, 10], [1] * 5, "regressed"),
        ([1.1, 5], [1] * 2, "regressed"),
        ([1, 1.1, 1.1, 1.1, 1.1], [1] * 5, "regressed"),
        ([1.1] * 5, [1, 1, 1, 1, 0.5], "regressed"),
        ([0.85, 0.85, 0.85, 0.85, 0.4], [1] * 5, "improved"),
        ([1, 1, 1, 1.5, 1.5], [1] * 5, "inconclusive"),
    ],
)
def test_a_process_that_moves_further_than_the_rest_hides_nothing(new, old, verdict):
    random = np.random.default_rng(5)
    sides = (draw(random, np.c_[each], len(each), 0.001, 0.005) for each in (new, old))
    assert judge(*sides).verdict == verdict


def severity(case):
    if case.verdict == "maintained":
        return 1 if case.ratio > 1 else -1
    return {"improved": -2, "inconclusive": 0, "regressed": 2}[case.verdict]


def slow_down(samples, random):
    """One process, one sample, or a scattering of samples, by a little or by a lot."""
    processes, rounds = samples.shape
    process, scattered = random.integers(processes), random.random(samples.shape) < 0.3
    chosen = [process, (process, random.integers(rounds)), scattered][random.integers(3)]
    samples[chosen] *= 1 + random.choice([0.003, 0.01, 0.03, 0.5])


@pytest.mark.parametrize("processes", [(1, 1), (2, 2), (3, 5), (4, 1), (1, 5), (5, 5), (20, 7)])
def test_slowing_any_process_or_sample_never_softens_the_verdict(processes):
    random, seen = np.random.default_rng(6), set()
    for factor in (0.85, 0.89, 0.96, 1.0, 1.02, 1.04, 1.06):
        drift = random.choice([0.002, 0.01])
        new, old = draw(random, factor, processes[0], drift), draw(random, 1, processes[1], drift)
        forward, backward = [], []
        for _ in range(12):
            forward.append(severity(judge(new, old)))
            backward.append(-severity(judge(old, new)))  # nor does a slower baseline harden it
            slow_down(new, random)
        assert (forward, backward) == (sorted(forward), sorted(backward))
        seen.update(forward)
    assert seen >= {-2, 0, 2}


def test_slowing_some_cases_never_softens_the_verdict_on_another():
    random = np.random.default_rng(7)
    news = [draw(random, factor, 1, 0, 0.01) for factor in [1.045] + [1] * 11]
    olds = [timings(draw(random, 1, 1, 0, 0.01)) for _ in news]
    for index in range(len(news)):
        cases = compare_cases([*zip(map(timings, news), olds, strict=True)], PARAMS.gate)
        assert cases[0].verdict == "regressed"
        news[index] *= 1 + 0.003 * index


def test_raising_any_figure_of_a_summary_never_softens_the_verdict():
    random, old = np.random.default_rng(8), Timings(Estimate(40, 39.8, 40.3))
    figures, severities = np.array([39.0, 40, 41]), []
    for _ in range(200):
        low, middle, high = figures = np.sort(figures * (1 + 0.01 * (random.random(3) < 0.2)))
        (case,) = compare_cases([(Timings(Estimate(middle, low, high)), old)], PARAMS.gate)
        severities.append(severity(case))
    assert severities == sorted(severities)
    assert set(severities) == {0, 2}

import numpy as np
import pytest

from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.calibration.gate import compare_many


def pool(median_us, seed):
    random = np.random.default_rng(seed)
    noise = random.normal(0, 0.01, (40, 1)) + random.normal(0, 0.01, (40, 20))
    return (median_us * np.exp(noise)).tolist()


@pytest.mark.parametrize(("ratio", "bar_percent"), [(1, 1), (1.05, 5), (0.85, 5)])
def test_the_gate_meets_its_error_rates_on_processes_that_drift_by_one_percent(ratio, bar_percent):
    old = pool(40, seed=0)
    row = compare_many("simulated", [(np.multiply(old, ratio).tolist(), old)], ratio, load_params())
    assert row.wrong_percent <= bar_percent
    assert row.coverage_percent >= 93
    assert sum(row.verdicts.values()) == row.comparisons


def test_a_slowdown_that_the_gate_does_not_name_counts_as_wrong():
    row = compare_many("absent", [(pool(40, seed=0), pool(40, seed=1))], 1.05, load_params())
    assert row.wrong_percent > 95

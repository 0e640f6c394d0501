import numpy as np
import pytest

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.measure.bench import bench
from cuda_cookbook.harness.selection import Selection


@pytest.fixture
def run(doubling, params_with):
    def by_name(contenders, device, cases=("small",), **settings):
        params = params_with(**settings)
        chosen = [case for case in load_recipe(doubling).all_cases(params) if case.name in cases]
        listed = [Contender("baseline", c) if isinstance(c, str) else c for c in contenders]
        result = bench(Selection(doubling, tuple(listed), tuple(chosen), params, device))
        return {receipt.subject.name: receipt for receipt in result.receipts}

    return by_name


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_a_receipt_keeps_every_sample_by_process_and_its_figures_follow_from_them(
    run, device, cache, candidate
):
    mine = candidate("mine", "def run(x): return 2 * x")
    receipts = run([mine, "sum"], device, samples=13, cache=cache)
    (case,), (rival,) = receipts["mine"].cases, receipts["sum"].cases
    timing = case.timing
    assert case.check.passed
    assert timing.timer == ("wall-clock" if device == "cpu" else "events")
    assert [len(rounds) for rounds in timing.samples_us] == [7, 6]
    samples, rivals = np.concatenate(timing.samples_us), np.concatenate(rival.timing.samples_us)
    assert timing.statistics.median_us == pytest.approx(np.median(samples), rel=1e-4)
    assert timing.statistics.gb_per_s == pytest.approx(8 * 4096 / np.median(samples) / 1e3, 1e-3)
    assert timing.speedups[0].ratio == pytest.approx(np.median(rivals / samples), rel=1e-4)
    assert receipts["mine"].run_id == receipts["sum"].run_id


def test_a_baseline_that_is_wrong_refuses_or_crashes_is_reported_and_is_never_the_fastest(
    run, device
):
    bad = ["lazy", "wrong", "scribbles", "crashes"]
    receipts = run(["slow", *bad, "refuses"], device, processes=1)
    assert receipts["slow"].cases[0].timing.fastest_baseline == "slow"
    assert [receipts[name].cases[0].timing for name in bad] == [None] * len(bad)
    assert "status 3" in receipts["crashes"].cases[0].check.failure
    assert "changed input tensor 0" in receipts["scribbles"].cases[0].check.failure
    assert [skip.reason for skip in receipts["refuses"].skipped] == ["too narrow"]


def test_a_case_that_does_not_fit_is_skipped_by_name(run, device):
    receipt = run(["sum"], device, cases=("small", "vast"), processes=1)["sum"]
    assert [case.case.name for case in receipt.cases] == ["small"]
    assert [(skip.case, "memory" in skip.reason) for skip in receipt.skipped] == [("vast", True)]


def test_a_candidate_that_only_the_fuzzer_can_fault_is_not_timed(run, candidate):
    source = "def run(x): return 2 * x if x.abs().max() > 0.1 else torch.zeros_like(x)"
    (case,) = run([candidate("zeroes", source)], "cpu")["zeroes"].cases
    assert (case.check.passed, case.timing) == (False, None)


def test_a_cpu_receipt_says_that_no_kernel_ran_and_the_wall_clock_counts_waiting(run):
    receipt = run(["slow"], "cpu", processes=1)["slow"]
    assert "no kernel of ours ran" in receipt.warnings[0]
    assert min(receipt.cases[0].timing.samples_us[0]) >= 2000


@pytest.mark.gpu
def test_the_hosts_time_is_reported_apart_from_the_kernels(run):
    (case,) = run(["slow"], "cuda:0", processes=1)["slow"].cases
    assert case.timing.timer == "events"
    assert case.timing.host_us >= 2000
    assert min(case.timing.samples_us[0]) < case.timing.host_us
    assert case.timing.gpu_state.sm_clock_mhz > 0
    assert case.ceilings.gb_per_s > 0

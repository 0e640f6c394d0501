import pytest

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.machine import merge_gpu_states
from cuda_cookbook.harness.measure.ceilings import Limits
from cuda_cookbook.harness.measure.schedule import Measurement, Probe, Sample, plan_samples
from cuda_cookbook.harness.measure.summary import host_warning, summarise, warnings_of
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.results.ceilings import floor_us, maker_ceilings
from cuda_cookbook.results.receipts.bench import GpuState
from cuda_cookbook.results.receipts.common import Check

H100 = "NVIDIA H100 80GB HBM3"
PARAMS = load_params()
ADD = built_in_recipe("add")
CHILD = next(variant for variant in ADD.variants if variant.parent)


def timed(kind, name, call_us, host_us=9.0):
    entry = Measurement(Contender(kind, name), [Check(passed=True)])
    entry.plan = plan_samples(Probe("events", call_us), 1e6, PARAMS.bench)
    entry.samples = {process: [Sample(call_us, host_us)] * 20 for process in range(5)}
    return entry


def results_of(*entries, floor=0.0):
    limits = Limits(maker_ceilings(H100, "fp32"), floor)
    results = summarise(ADD, ADD.all_cases(PARAMS)[0], entries, limits, PARAMS)
    return [results[entry.contender] for entry in entries]


def test_a_variant_is_compared_with_its_parent_and_with_the_fastest_rival():
    child, *_ = results_of(
        timed("variant", CHILD.name, 80),
        timed("variant", CHILD.parent, 120),
        timed("baseline", "torch", 100),
        timed("baseline", "cpu", 10),  # no rival
    )
    assert child.timing.over_parent.ratio == 1.5
    assert child.timing.fastest_baseline == "torch"
    assert {s.against: s.ratio for s in child.timing.speedups} == {"torch": 1.25, "cpu": 0.125}
    assert child.timing.statistics.share_of_ceiling == pytest.approx(12 * 2**24 / 80 / 3.35e6, 1e-3)


@pytest.mark.parametrize(
    ("kind", "mine_us", "rival_us", "said"),
    [
        ("candidate", (65, 681), (100, 9), "over torch is about 0.15×"),
        ("candidate", (98, 104), (100, 9), "over torch is about 0.96×"),
        ("candidate", (65, 681), None, "681.0 µs on the host and 65.0 µs on the GPU"),
        ("candidate", (65, 60), (100, 9), None),
        ("candidate", (65, 68), (100, 9), None),
        ("candidate", (5, 20), (10, 60), None),  # its rival waits longer still for the host
        ("variant", (65, 681), (100, 9), None),
    ],
)
def test_a_candidate_is_warned_where_host_time_would_decide(kind, mine_us, rival_us, said):
    entries = [timed(kind, CHILD.name, *mine_us)]
    entries += [timed("baseline", "torch", *rival_us)] if rival_us else []
    results = dict(zip((entry.contender for entry in entries), results_of(*entries), strict=True))
    warnings = list(host_warning(entries[0].contender, results))
    assert [said in warning for warning in warnings] == [True] * bool(said)


def test_a_time_below_the_physical_floor_is_refused_and_is_nobodys_rival():
    ours, baseline = results_of(
        timed("variant", CHILD.name, 80), timed("baseline", "torch", 10), floor=44
    )
    assert baseline.timing is None
    assert "physical floor" in baseline.check.failure
    assert ours.timing.fastest_baseline is None


def test_the_floor_is_the_larger_of_arithmetic_and_the_bytes_beyond_the_l2():
    ceilings, card = maker_ceilings(H100, "fp16"), {"l2_bytes": 50_000_000, "gpu": H100}
    assert floor_us(ceilings, 989e9, 60e6, **card) == pytest.approx(1000)
    assert floor_us(ceilings, 1, 385e6, **card) == pytest.approx(100)
    assert floor_us(ceilings, 0, 40e6, **card) == 0


def test_a_relative_of_a_known_card_does_not_borrow_its_ceilings():
    assert maker_ceilings("NVIDIA L4", "fp16").gflop_per_s == 121_000
    assert maker_ceilings("NVIDIA L40S", "fp16") is None


def test_heat_throttling_and_noise_are_warned_of_and_the_time_is_still_reported():
    entry = timed("variant", CHILD.name, 80)
    assert list(warnings_of(entry, results_of(entry)[0].timing, PARAMS.bench)) == []
    entry.samples[2][7] = Sample(800, 9.0)
    entry.gpu_states = [GpuState(temperature_c=85, throttle_reasons=("power cap",)), GpuState()]
    timing = results_of(entry)[0].timing
    assert (timing.statistics.median_us, timing.statistics.outliers) == (80, ((2, 7),))
    warnings = " ".join(warnings_of(entry, timing, PARAMS.bench))
    assert all(words in warnings for words in ("vary", "80 °C", "power cap"))


def test_a_field_that_nvml_lacks_stays_missing():
    merged = merge_gpu_states([GpuState(sm_clock_mhz=1980), GpuState(sm_clock_mhz=1780)])
    assert (merged.sm_clock_mhz, merged.power_w) == (1880, None)


@pytest.mark.parametrize(
    ("call_us", "is_also_ran", "expected"),
    [
        (40, True, (10, 20, 100)),
        (8e3, False, (1, 20, 100)),
        (8e3, True, (1, 5, 25)),
        (5e6, False, (1, 0, 10)),
    ],
)
def test_only_a_slow_call_gets_fewer_samples(call_us, is_also_ran, expected):
    plan = plan_samples(Probe("events", call_us), 1e6, PARAMS.bench, is_also_ran=is_also_ran)
    assert (plan.calls, plan.warmups, plan.samples) == expected


@pytest.mark.gpu
def test_measured_ceilings_lie_below_the_makers():
    from cuda_cookbook.harness import workers
    from cuda_cookbook.harness.machine import describe_machine
    from cuda_cookbook.harness.measure.ceilings import measure_ceilings

    maker = maker_ceilings(describe_machine("cuda:0").gpu, "fp32")
    if maker is None:
        pytest.skip("this card is not in the table")
    measured = workers.run(measure_ceilings, "cuda:0", "fp32", timeout_s=120)
    assert 0 < measured.gb_per_s < 1.1 * maker.gb_per_s
    assert 0 < measured.gflop_per_s < 1.2 * maker.gflop_per_s

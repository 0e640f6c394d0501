import pytest

from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.profile.diagnosis import Call, diagnose
from cuda_cookbook.harness.profile.pages import CALL_RANGE, parse_raw_page
from cuda_cookbook.harness.profile.summary import summarise
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.results.ceilings import maker_ceilings
from cuda_cookbook.results.receipts.profile import Metrics

# The calls of attention-h200.csv.
CALLS = {
    "naive": 0,
    "online-softmax": 1,
    "tensor-cores": 2,
    "swizzled": 4,
    "unrolled": 6,
    "fewer-rescales": 9,
    "two-row-blocks": 11,
    "tma": 13,
    "wgmma": 14,
}


@pytest.fixture
def profiled(recorded):
    def summary(recipe_name, case_name, call, file):
        recipe = built_in_recipe(recipe_name)
        (case,) = (case for case in recipe.all_cases(load_params()) if case.name == case_name)
        label = CALL_RANGE.format(call)
        launches = [each for each in parse_raw_page(recorded(file)) if each.label == label]
        ceilings = maker_ceilings("NVIDIA H200", recipe.precision(case))
        return summarise(recipe, "anonymous", case, launches, ceilings)

    return summary


@pytest.fixture
def rung(profiled):
    return lambda name: profiled("attention", "s512", CALLS[name], "attention-h200.csv")


@pytest.mark.parametrize(
    ("parent", "limit", "child"),
    [
        ("naive", "uncoalesced", "online-softmax"),
        ("online-softmax", "scalar-math", "tensor-cores"),
        ("tensor-cores", "bank-conflicts", "swizzled"),
        ("swizzled", "memory-latency", "unrolled"),
        ("fewer-rescales", "shared-memory", "two-row-blocks"),
        ("tma", "shared-memory", "wgmma"),
    ],
)
def test_the_diagnosis_names_the_limit_that_a_later_rung_removes(rung, parent, limit, child):
    before, after = rung(parent), rung(child)
    assert before.diagnosis.limit == limit
    assert after.diagnosis.limit != limit
    assert after.duration_us < before.duration_us


@pytest.mark.parametrize(
    ("parent", "child"),
    [("online-softmax", "tensor-cores"), ("tensor-cores", "swizzled"), ("swizzled", "cp-async")],
)
def test_the_suggested_catalogue_entry_is_the_next_rungs(rung, parent, child):
    entries = {variant.name: variant.catalogue for variant in built_in_recipe("attention").variants}
    assert rung(parent).diagnosis.catalogue == entries[child]


def test_a_call_of_several_kernels_sums_their_time_and_traffic(rung):
    naive = rung("naive")
    assert naive.duration_us == pytest.approx(2410 + 133 + 1700, rel=0.01)
    assert naive.metrics.duration_us == pytest.approx(2410, rel=0.01)
    assert "17 times the inputs and outputs" in naive.report


def test_the_roofline_uses_the_counted_traffic(rung):
    naive, fused = rung("naive").roofline, rung("swizzled").roofline
    assert (naive.roof, fused.roof) == ("memory", "compute")
    assert naive.flop_per_byte == pytest.approx(17.18e9 / 1.116e9, rel=0.01)
    assert fused.share_of_roof == pytest.approx(17.18e9 / 150e-6 / 989e12, rel=0.01)


def test_with_no_counters_nothing_is_claimed():
    diagnosis = diagnose(Call([Metrics()], flops=1e12, bytes=1e6, precision="fp16"))
    assert (diagnosis.limit, diagnosis.top_stall, diagnosis.catalogue) == ("unknown", None, None)


def test_a_warp_that_only_waits_its_turn_is_not_stalled():
    metrics = Metrics(stalls={"not_selected": 60, "barrier": 5})
    assert diagnose(Call([metrics], 1, 1, None)).top_stall == "barrier"

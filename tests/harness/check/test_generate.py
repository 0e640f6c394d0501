from dataclasses import replace
from functools import partial

from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.generate import (
    SMALL_FLOPS,
    Depth,
    harder_cases,
    random_cases,
    shrink,
)
from cuda_cookbook.harness.check.survey import main_draws
from cuda_cookbook.harness.check.values import EXTREMES
from cuda_cookbook.ops.registry import built_in_recipe

ATTENTION = built_in_recipe("attention")


def test_random_cases_follow_the_seed_and_vary_values_and_layouts(params):
    cases = random_cases(ATTENTION, params, small=False)
    assert cases == random_cases(ATTENTION, params, small=False)
    assert cases != random_cases(ATTENTION, params.model_copy(update={"seed": 1}), small=False)
    assert len({case.values for case in cases}) > 2 and len({case.layout for case in cases}) > 2


def test_a_cpu_gets_as_many_random_cases_but_small_ones(params):
    cases = random_cases(ATTENTION, params, small=True)
    assert len(cases) == params.fuzz.random_cases
    assert max(map(ATTENTION.flops, cases)) <= SMALL_FLOPS


def test_harder_cases_leave_the_grids_tolerance_behind(params):
    cases = harder_cases(ATTENTION, ATTENTION.all_cases(params), Depth.VALUES)
    assert {case.values for case in cases} == {"randn", "3*randn", "large", "tiny", *EXTREMES}
    assert all("grid" not in case.tags and case.layout == "contiguous" for case in cases)


def test_extremes_go_into_the_largest_draws_and_not_into_weights(recipe_of):
    def inputs(case, draw):
        return draw(99, dtype="fp32"), draw(2, 8, dtype="fp32"), draw(4, 8, dtype="fp32")

    recipe, case = recipe_of(None)
    recipe = replace(recipe, inputs=inputs)
    cases = harder_cases(recipe, [case], Depth.VALUES, partial(main_draws, recipe))
    values = {case.values for case in cases}
    assert {"huge@3", "outlier@3", "outlier@2"} <= values and "outlier" not in values


def test_a_candidate_meets_an_outlier_on_the_other_timed_shapes_too(params):
    matmul = built_in_recipe("matmul")
    cases = harder_cases(matmul, matmul.all_cases(params), Depth.VALUES, is_candidate=True)
    assert "fp16-8192+outlier" in [case.name for case in cases]


def test_shrinking_keeps_only_what_the_failure_needs():
    def fails(case):
        return case.get("seq", 0) > 64 and case.layout == "offset"

    start = Case("big", {"batch": 48, "seq": 1000, "causal": True}, values="tiny", layout="offset")
    assert shrink(start, fails) == Case("shrunk", {"seq": 65}, layout="offset")


def test_nothing_is_reported_as_shrunk_that_was_not_seen_to_fail():
    assert shrink(Case("big", {"seq": 1000}), lambda case: False) is None

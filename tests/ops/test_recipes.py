"""The declarations of the recipes, and every one of their rungs against its reference."""

import pytest
import torch

from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import selects
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.judge import expect, judge
from cuda_cookbook.ops.baselines import with_tf32
from cuda_cookbook.ops.matmul.reference import library, rounded_to_tf32
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names

TESTED_ELSEWHERE = ("attention", "layer-norm", "rms-norm")
NAMES = [
    n for n in recipe_names() if built_in_recipe(n).kernels and not n.startswith(TESTED_ELSEWHERE)
]
each_recipe = pytest.mark.parametrize("recipe", [*map(built_in_recipe, NAMES)], ids=NAMES)
RUNGS = {
    f"{recipe.name}:{variant.name}": (recipe, variant)
    for recipe in map(built_in_recipe, NAMES)
    for variant in recipe.variants
}


def check(recipe, case, implementation, device):
    arguments = draw_arguments(recipe, case, 0, device)
    expected = expect(recipe, case, arguments, load_params())
    return judge(expected, implementation(*arguments.args, **arguments.kwargs))


@each_recipe
def test_each_rung_is_timed_on_a_case_together_with_its_parent(recipe):
    timed = {
        variant.name: {
            case.name
            for case in recipe.cases
            if "edge" not in case.tags
            and selects(variant.timed_on, case)
            and recipe.kernels.units(variant, case, DEFAULT_CAPABILITY)
        }
        for variant in recipe.variants
    }
    for variant in recipe.variants:
        assert timed[variant.name] & timed[variant.parent or variant.name], variant.name


@each_recipe
def test_pytorch_passes_the_recipes_own_check(recipe):
    cases = [case for case in recipe.cases if "cpu" in case.tags]
    assert cases
    for case in cases:
        assert check(recipe, case, recipe.baselines[0].run, "cpu").passed, case.name


def test_tf32_inputs_do_not_pass_as_fp32():
    recipe = built_in_recipe("matmul")
    case = next(case for case in recipe.cases if case.name == "fp32-128")
    assert not check(recipe, case, lambda a, b: rounded_to_tf32(a) @ b, "cpu").passed


@pytest.mark.gpu
def test_the_fp32_baseline_ignores_a_global_permission_for_tf32():
    x = torch.randn(256, 256, device="cuda")
    assert torch.equal(with_tf32(True, library, x, torch.eye(256, device="cuda")), x)


@pytest.mark.gpu
@pytest.mark.parametrize("rung", RUNGS)
def test_every_rung_is_right_on_the_edge_cases(rung):
    recipe, variant = RUNGS[rung]
    capability = torch.cuda.get_device_capability()
    if not variant.runs_on(capability):
        pytest.skip("needs an H100 or H200")
    edges = [case for case in recipe.cases if "edge" in case.tags]
    taken = [case for case in edges if recipe.kernels.units(variant, case, capability)]
    assert taken
    for case in taken:
        result = check(recipe, case, recipe.kernels.bind(variant), "cuda:0")
        assert result.passed, f"{case.name}: {result.failure}"

import pytest

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.profile.run import usual_cases
from cuda_cookbook.ops.registry import built_in_recipe


@pytest.mark.parametrize(
    ("recipe_name", "contender", "expected"),
    [
        ("attention", Contender("variant", "hopper"), ["s512"]),
        ("matmul", Contender("variant", "naive"), ["fp32-2048"]),  # it takes no fp16
        ("relu", Contender("baseline", "torch"), ["2^24", "add-relu"]),
    ],
)
def test_each_gets_its_first_timed_case_and_the_tagged_ones(recipe_name, contender, expected):
    recipe = built_in_recipe(recipe_name)
    cases = usual_cases(recipe, contender, recipe.all_cases(load_params()), (9, 0))
    assert [case.name for case in cases] == expected

import inspect
import re

import pytest

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import selects
from cuda_cookbook.harness.check.fuzz import fuzz
from cuda_cookbook.harness.check.generate import Depth
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.ops.registry import STARTER_FUNCTION, built_in_recipe, recipe_names, starter


@pytest.mark.parametrize("name", recipe_names())
@pytest.mark.parametrize(
    ("suffix", "device", "tags"),
    [
        (".py", "cpu", ["cpu"]),
        pytest.param(".cu", "cuda:0", ["cpu", "edge"], marks=pytest.mark.gpu),
    ],
)
def test_an_untouched_starter_passes(name, suffix, device, tags):
    params = load_params()
    cases = [case for case in built_in_recipe(name).all_cases(params) if selects(tags, case)]
    function = STARTER_FUNCTION if suffix == ".py" else None
    candidate = Contender("candidate", "starter", starter(name, suffix), function)
    depth = Depth.GIVEN if device == "cpu" else Depth.FULL
    selection = Selection(RecipeRef(name), (candidate,), tuple(cases), params, device)
    (receipt,) = fuzz(selection, depth=depth).receipts
    assert receipt.passed, receipt.error or receipt.failures


@pytest.mark.parametrize("name", recipe_names())
def test_a_cuda_starter_lists_the_arguments_in_the_order_that_they_arrive(name):
    reference = built_in_recipe(name).reference
    parameters = inspect.signature(getattr(reference, "function", reference)).parameters
    comments = re.sub(r"\s*\n// ", " ", starter(name, ".cu").read_text())
    assert f"({', '.join(parameters)})" in comments

from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.check import run
from cuda_cookbook.harness.check.generate import Depth
from cuda_cookbook.harness.check.tally import Tally
from cuda_cookbook.ops.registry import built_in_recipe


def test_the_units_of_other_layouts_are_built_with_the_rest(monkeypatch):
    built = {}
    monkeypatch.setattr(run, "try_build", lambda units: built.update(dict.fromkeys(units)) or built)
    monkeypatch.setattr(run, "build_shim", lambda: None)
    recipe = built_in_recipe("matmul")
    square = [case for case in recipe.all_cases(load_params()) if case.name == "fp16-4096"]
    campaign = run.Campaign(recipe, DEFAULT_CAPABILITY, square, [], Depth.FULL, fail_fast=False)
    campaign.build([Tally(Contender("variant", "overlapped-launch"))])
    assert {dict(unit.config)["a_transposed"] for unit in built} == {0, 1}

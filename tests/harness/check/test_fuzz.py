from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.harness.check import fuzz
from cuda_cookbook.harness.check.findings import ContenderState
from cuda_cookbook.harness.check.generate import Depth
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.ops.registry import built_in_recipe


def test_the_units_of_other_layouts_are_built_with_the_rest(params, pretend_gpu, monkeypatch):
    pretend_gpu()
    built = []
    monkeypatch.setattr(fuzz, "build_each", lambda needs: [built.extend(units) for units in needs])
    square = tuple(c for c in built_in_recipe("matmul").all_cases(params) if c.name == "fp16-4096")
    params = params.model_copy(update={"fuzz": params.fuzz.model_copy(update={"random_cases": 0})})
    variant = Contender("variant", "overlapped-launch")
    selection = Selection(RecipeRef("matmul"), (variant,), square, params, "cuda:0")
    fuzz.Fuzzer(selection, Depth.FULL, fail_fast=False).build([ContenderState(variant)])
    assert {dict(unit.config)["a_transposed"] for unit in built} == {0, 1}

from random import Random

import pytest
import torch
from torch.utils._pytree import tree_leaves

from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.judge import expect, judge
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL
from cuda_cookbook.ops.flash_attention import reference
from cuda_cookbook.ops.flash_attention.arguments import Call
from cuda_cookbook.ops.flash_attention.op import FLASH
from cuda_cookbook.ops.flash_attention.recipe import RECIPE as FORWARD
from cuda_cookbook.ops.flash_attention_backward.recipe import RECIPE as BACKWARD
from cuda_cookbook.ops.flash_attention_backward.training import both_passes

each_recipe = pytest.mark.parametrize("recipe", [FORWARD, BACKWARD], ids=lambda r: r.name)
EDGES = [
    pytest.param(recipe, case, id=f"{recipe.name}:{case.name}")
    for recipe in (FORWARD, BACKWARD)
    for case in recipe.cases
    if "edge" in case.tags
]


def check(recipe, case, implementation, device, **changes):
    arguments = draw_arguments(recipe, case, 0, device)
    expected = expect(recipe, case, arguments, load_params())
    return judge(expected, implementation(*arguments.args, **{**arguments.kwargs, **changes}))


def units(recipe, cases):
    top = recipe.variants[-1]
    return {unit for case in cases for unit in recipe.kernels.units(top, case, DEFAULT_CAPABILITY)}


@each_recipe
def test_pytorch_passes_the_check_unless_its_window_is_off_by_one(recipe):
    window, packed = (case for case in recipe.cases if "cpu" in case.tags)
    masked = recipe.baselines[0].run
    assert check(recipe, window, masked, "cpu").passed
    assert check(recipe, packed, masked, "cpu").passed
    assert not check(recipe, window, masked, "cpu", left=window["left"] + 1).passed


@pytest.mark.parametrize(
    "features",
    [
        {"keys": 9, "causal": True},
        {"keys": 40, "left": 3, "right": 6},
        {"batch": 1, "keys": 31, "longest": 8, "left": 2, "after": 4},
    ],
    ids=str,
)
def test_flops_count_the_visible_scores(features):
    case = Case("test", {"batch": 2, "heads": 3, "seq": 23, "dim": 8, **features})
    arguments = draw_arguments(FORWARD, case, 0, "cpu")
    pieces = reference.pieces(torch.float64, *arguments.args, reference.Options(**arguments.kwargs))
    assert FORWARD.flops(case) == 4 * 8 * sum(piece.weights.count_nonzero() for piece in pieces)


def test_the_gradients_under_dropout_are_autograds_in_chunks_of_any_size(drawn, monkeypatch):
    features = {"batch": 1, "longest": 20, "dropout": 0.3, "cap": 2.0, "sinks": True, "lse": True}
    tensors, options = drawn(wide=True, kv_heads=2, left=9, **features)
    expected = both_passes(reference.reference, *tensors, **options)
    monkeypatch.setattr(reference, "_CHUNK_SCORES", 200)
    torch.testing.assert_close(BACKWARD.reference(*tensors, **options), expected)


def test_a_case_names_the_unit_that_its_call_will_need(public, monkeypatch):
    monkeypatch.setattr(FLASH, "run", lambda *call: (call, None))
    for case in (case for case in FORWARD.cases if "edge" in case.tags):
        given = draw_arguments(FORWARD, case, 0, "cpu")
        call = Call(*tree_leaves(public(*given.args, **given.kwargs))[: len(Call._fields)])
        problem = FLASH.problem(*FLASH.normalise(*call._replace(seed=given.kwargs.get("seed"))))
        launched = HOPPER_KERNEL.units(DEFAULT_CAPABILITY, FLASH.config, problem)
        assert units(FORWARD, [case]) == {*launched}, case.name


@each_recipe
def test_the_fuzzer_needs_no_unit_beyond_those_of_the_declared_cases(recipe):
    random = Random(0)
    drawn = [Case("drawn", recipe.random_config(random)) for _ in range(200)]
    assert units(recipe, drawn) <= units(recipe, recipe.cases)


@pytest.mark.parametrize(("recipe", "case"), EDGES)
def test_the_kernels_are_right_on_the_edge_cases(recipe, case, each_family):
    if each_family == "portable" and case["dim"] > 128:
        pytest.skip("only Hopper takes wide heads")
    variant = recipe.variants[0 if each_family == "portable" else -1]
    result = check(recipe, case, recipe.kernels.bind(variant), "cuda:0")
    assert result.passed, result.failure


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("variant", FORWARD.variants[1:-1], ids=lambda variant: variant.name)
def test_so_is_each_lower_rung_on_those_that_it_takes(variant):
    edges = [case for case in FORWARD.cases if "edge" in case.tags]
    taken = [case for case in edges if FORWARD.kernels.units(variant, case, DEFAULT_CAPABILITY)]
    assert taken
    for case in taken:
        result = check(FORWARD, case, FORWARD.kernels.bind(variant), "cuda:0")
        assert result.passed, f"{case.name}: {result.failure}"

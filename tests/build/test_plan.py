import os

import pytest
import torch

from cuda_cookbook.build.builder import build
from cuda_cookbook.build.plan import (
    default_architectures,
    drawn_cases,
    parse_architectures,
    plan,
    plan_sample,
)
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names


def test_pytorchs_list_is_honoured_without_its_older_cards(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5;8.9 9.0a;9.0 12.0+PTX")
    assert default_architectures() == ((8, 9), (9, 0), (12, 0))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_with_no_gpu_and_an_empty_list_there_is_still_an_architecture(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "")
    assert default_architectures() == (DEFAULT_CAPABILITY,)


@pytest.mark.parametrize("text", ["", "Hopper", "8.9.1", "7.5"])
def test_a_bad_architecture_is_refused_by_its_origin(text):
    with pytest.raises(CookbookError, match=r"^--arch: "):
        parse_architectures(text, "--arch")


def test_a_wheel_holds_every_combination_of_attentions_features():
    recipe = built_in_recipe("attention")
    shipped = [variant for variant in recipe.variants if variant.shipped]
    units = plan(recipe, shipped, drawn_cases(recipe), [(8, 9)])
    assert not any(variant.needs == "wgmma" for variant in units.values())
    features = {
        tuple(dict(u.config)[key] for key in ("element", "head_dim", "mask")) for u in units
    }
    assert len(features) == 2 * 2 * 3


@pytest.mark.parametrize("name", recipe_names())
def test_a_sample_holds_all_that_each_variant_needs_for_some_case(name):
    recipe, l4 = built_in_recipe(name), [(8, 9)]
    cases = recipe.all_cases(load_params())
    sample = plan_sample(recipe, recipe.variants, cases, l4).keys()
    for variant in recipe.variants:
        needs = [units for case in cases if (units := plan(recipe, [variant], [case], l4))]
        assert not needs or any(units.keys() <= sample for units in needs), variant.name


def test_a_sample_leaves_out_a_variants_other_configs():
    recipe = built_in_recipe("add")
    request = (recipe, recipe.variants, recipe.all_cases(load_params()), [(8, 9)])
    assert len(plan_sample(*request)) == len(recipe.variants) < len(plan(*request))


TUNED = [(r, v) for r in map(built_in_recipe, recipe_names()) for v in r.variants if v.tuned]


@pytest.mark.skipif(not os.environ.get("COOKBOOK_FAIL_ON_SPILL"), reason="a bar for CI's own nvcc")
@pytest.mark.parametrize(
    ("recipe", "variant"), [(r, v) for r, v in TUNED if v.shipped], ids=lambda each: each.name
)
def test_a_shipped_tuned_kernel_does_not_spill(recipe, variant, monkeypatch):
    monkeypatch.delenv("COOKBOOK_CACHE")  # shares the ops' tests' libraries
    units = plan(recipe, [variant], recipe.all_cases(load_params()), [DEFAULT_CAPABILITY])
    unit = next(unit for unit in units if unit.source == CSRC / variant.source)  # not a helper's
    assert not any(kernel.spill_bytes for kernel in build([unit])[unit].kernels)

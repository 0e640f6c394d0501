import os

import pytest
import torch

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.params import load_params
from cuda_cookbook.ops.attention.features import FeatureTensors, Options
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention_backward.op import BACKWARD, kernels_like
from cuda_cookbook.ops.attention_backward.portable_variants import PORTABLE
from cuda_cookbook.ops.attention_backward.variants import SHIPPED, choose
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.runtime.kernel import portable_forced

L4 = (8, 9)


@pytest.mark.parametrize("capability", [(8, 0), (8, 6), L4, (9, 0), (12, 0)], ids=str)
def test_each_card_gets_its_backward_pass(capability):
    problem = Problem(1, 1, 1, 8, 8, 64, training=True)
    assert choose(problem, Card.of(capability)) is (SHIPPED if capability == (9, 0) else PORTABLE)
    assert choose(problem, Card.of(capability, portable=True)) is PORTABLE


@pytest.mark.parametrize("name", ["attention-backward", "flash-attention-backward"])
def test_the_l4_takes_every_case_up_to_heads_of_128_with_few_units(name):
    recipe, sources = built_in_recipe(name), {}
    (variant,) = (variant for variant in recipe.variants if variant.name == "portable")
    for case in recipe.all_cases(load_params()):
        units = recipe.kernels.units(variant, case, L4)
        assert len(units) == (2 if case["dim"] <= 128 else 0), case.name
        sources |= {unit: unit.source.parent.name for unit in units}
    assert set(sources.values()) == {"attention", "portable"}
    assert [*sources.values()].count("portable") <= 16


@pytest.mark.parametrize("before", [None, "0", "1"])
def test_a_rung_runs_with_its_own_family_and_leaves_the_environment_as_it_was(before, monkeypatch):
    monkeypatch.delenv("COOKBOOK_PORTABLE", raising=False)
    if before:
        monkeypatch.setenv("COOKBOOK_PORTABLE", before)
    for variant in (PORTABLE, SHIPPED):
        with kernels_like(variant):
            assert portable_forced() == (variant is PORTABLE)
        assert os.environ.get("COOKBOOK_PORTABLE") == before


def test_the_masks_gradient_has_room_for_the_padding_of_its_last_row():
    query, key = torch.empty(1, 2, 3, 8), torch.empty(1, 2, 5, 8)
    rest = (None, None, *FeatureTensors(), *Options(1.0, False), True)
    of_mask = BACKWARD.allocate(query, query, query, query, key, key, *rest)[3]
    assert of_mask.shape == (1, 2, 3, 8)
    assert of_mask.is_contiguous()

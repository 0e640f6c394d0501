from dataclasses import replace

import pytest
import torch

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.check.inputs import draw_arguments


@pytest.fixture
def draw(recipe_of):
    def draw(seed=0, shape=(2, 3, 5, 8), **changes):
        recipe, case = recipe_of(torch.relu, shape, "fp16")
        return draw_arguments(recipe, replace(case, **changes), seed, "cpu").args[0]

    return draw


def test_the_seed_alone_decides_the_values(draw):
    assert torch.equal(draw(seed=1), draw(seed=1))
    assert not torch.equal(draw(seed=1), draw(seed=2))


def test_a_candidate_that_changes_the_default_dtype_draws_the_same_values(draw):
    usual = draw()
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(draw(), usual)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("layout", "strides", "offset"),
    [
        ("transposed", (120, 8, 24, 1), 0),
        ("strided", (240, 80, 16, 1), 0),
        ("offset", (120, 40, 8, 1), 1),
    ],
)
def test_a_layout_moves_the_values_without_changing_them(draw, layout, strides, offset):
    tensor = draw(layout=layout)
    assert (tensor.stride(), tensor.storage_offset()) == (strides, offset)
    assert torch.equal(tensor, draw())


def test_any_factor_scales_the_same_draw(draw):
    assert torch.equal(draw(values="4*randn"), 4 * draw())


def test_infinite_values_hold_both_infinities_and_nan(draw):
    tensor = draw(shape=(1000,), values="infinite")
    assert tensor.isposinf().any() and tensor.isneginf().any() and tensor.isnan().any()


@pytest.mark.parametrize("change", [{"values": "nan*randn"}, {"values": "ones"}, {"layout": "z"}])
def test_an_unknown_distribution_or_layout_is_named(draw, change):
    with pytest.raises(CookbookError, match=r"unknown .*choose from"):
        draw(**change)

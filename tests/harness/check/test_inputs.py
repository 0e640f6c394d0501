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


@pytest.mark.parametrize(
    ("values", "least", "most"),
    [
        ("outlier", -9, 100),
        ("huge-outlier", -9, 30_000),
        ("raised", -9, 1000),
        ("lowered", -1000, 0),
    ],
)
def test_extremes_lie_in_late_rows_only(draw, values, least, most):
    tensor, ordinary = draw(shape=(64, 256), values=values), draw(shape=(64, 256))
    assert torch.equal(tensor[:32], ordinary[:32])
    assert (tensor.min(), tensor.max()) == (pytest.approx(least, abs=9), pytest.approx(most, abs=9))


def test_a_recipe_that_calls_torch_gets_hard_values_only_in_its_normal_tensors(recipe_of):
    def inputs(case, draw):
        return tuple(make(8, 99, generator=draw.generator) for make in (torch.randn, torch.rand))

    recipe, case = recipe_of(torch.add, values="outlier")
    logits, probabilities = draw_arguments(replace(recipe, inputs=inputs), case, 0, "cpu").args
    assert logits[-1, -1] == 100 and probabilities.max() < 1


def test_infinite_values_hold_both_infinities_and_nan(draw):
    tensor = draw(shape=(1000,), values="infinite")
    assert tensor.isposinf().any() and tensor.isneginf().any() and tensor.isnan().any()


@pytest.mark.parametrize(
    "change", [{"values": "nan*randn"}, {"values": "ones"}, {"values": "huge@0"}, {"layout": "z"}]
)
def test_an_unknown_distribution_or_layout_is_named(draw, change):
    with pytest.raises(CookbookError, match=r"unknown .*choose from"):
        draw(**change)

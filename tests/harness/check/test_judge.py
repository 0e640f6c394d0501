import math

import pytest
import torch

from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.judge import expect, judge, malformed
from cuda_cookbook.ops.registry import built_in_recipe


@pytest.fixture
def verdict(params):
    def verdict(recipe, case, implementation, seed=0):
        arguments = draw_arguments(recipe, case, seed, "cpu")
        expected = expect(recipe, case, arguments, params)
        return judge(expected, implementation(*arguments.args))

    return verdict


def test_a_failure_says_which_elements_are_wrong(recipe_of, verdict):
    def spoils_the_last_rows(x):
        out = x.exp()
        out[30:, 7] += 1
        return out

    check = verdict(*recipe_of(torch.exp), spoils_the_last_rows)
    assert "2 of 1,536 elements" in check.failure and "[30:32, 7]" in check.failure
    assert check.max_error == pytest.approx(1)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (lambda x: x.exp()[None], "has shape [1, 32, 48]"),
        (lambda x: x.exp().double(), "is torch.float64"),
        (lambda x: x.exp().to("meta"), "on meta"),
        (lambda x: torch.nn.Parameter(x.exp()), "not a plain torch.Tensor"),
        (lambda x: None, "returned NoneType"),
        (lambda x: (x.exp(), x), "2 outputs, not 1"),
        (lambda x: (), "0 outputs, not 1"),
    ],
)
def test_right_values_in_the_wrong_form_fail(recipe_of, verdict, wrong, cause):
    assert cause in verdict(*recipe_of(torch.exp), wrong).failure


def test_a_view_is_no_transpose():
    assert "contiguous" in malformed(torch.ones(2, 3).T, torch.device("cpu"), contiguous=True)


def test_nan_is_right_only_where_the_reference_has_it(recipe_of, verdict):
    assert verdict(*recipe_of(torch.sqrt), torch.sqrt).passed
    assert not verdict(*recipe_of(torch.sqrt), lambda x: x.sqrt().nan_to_num()).passed
    relu = recipe_of(torch.relu, values="infinite", takes_infinities=True)
    assert verdict(*relu, torch.relu).passed
    assert not verdict(*relu, lambda x: x.fmax(torch.zeros(()))).passed


@pytest.mark.parametrize(("error", "passes"), [(1.9e-3, True), (2.1e-3, False)])
def test_the_grid_has_the_fixed_tolerance(recipe_of, verdict, error, passes):
    grid = recipe_of(lambda x: x / 1000, tags=("grid",))
    assert verdict(*grid, lambda x: x / 1000 + error).passed == passes


def test_zeros_fail_beyond_the_grid_however_small_the_outputs(recipe_of, verdict):
    tiny = recipe_of(torch.sin, values="tiny", tags=("grid",))
    assert not verdict(*tiny, lambda x: x.sin() * (x.abs() > 1e-3)).passed


def test_an_exact_recipe_allows_not_even_one_rounding(recipe_of, verdict):
    def next_up(x):
        return x.nextafter(torch.tensor(math.inf))

    assert verdict(*recipe_of(torch.clone), next_up).passed
    assert not verdict(*recipe_of(torch.clone, exact=True), next_up).passed


def test_overflow_is_right_where_the_reference_is_too_large_for_the_type(recipe_of, verdict):
    overflowing = recipe_of(torch.exp, dtype="fp16", values="large")
    assert verdict(*overflowing, lambda x: x.float().exp().half()).passed
    assert not verdict(*overflowing, lambda x: x.float().exp().clamp(max=6e4).half()).passed


def test_a_lucky_yardstick_on_one_element_fails_no_right_sum(recipe_of, verdict):
    def in_order(x):
        return torch.from_numpy(x.numpy().cumsum(1)[:, -1].copy())

    recipe, case = recipe_of(lambda x: x.sum(1), shape=(1, 300), yardstick=in_order)
    assert all(verdict(recipe, case, lambda x: in_order(x.flip(1)), s).passed for s in range(20))


@pytest.mark.parametrize(("scale", "passes"), [(0.125, True), (0.125 * 1.02, False)])
def test_large_logits_do_not_hide_a_scale_that_is_two_percent_off(verdict, scale, passes):
    def attention(q, k, v):
        return ((q.float() @ k.float().mT * scale).softmax(-1) @ v.float()).half()

    case = Case("hard", {"batch": 1, "heads": 2, "seq": 64, "dim": 64}, values="4*randn")
    assert verdict(built_in_recipe("attention"), case, attention).passed == passes

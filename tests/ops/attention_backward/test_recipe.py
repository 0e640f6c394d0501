from random import Random

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.inputs import draw_arguments, map_tensors
from cuda_cookbook.harness.check.judge import expect, judge
from cuda_cookbook.ops.attention import baselines
from cuda_cookbook.ops.attention import reference as forward
from cuda_cookbook.ops.attention_backward.recipe import RECIPE
from cuda_cookbook.ops.baselines import through_autograd


def case_with(values="randn", **features):
    return Case("test", {"batch": 2, "heads": 4, "seq": 37, "dim": 16, **features}, values=values)


@pytest.mark.parametrize(
    "features",
    [
        {},
        {"keys": 50, "causal": True, "scale": -0.3},
        {"kv_heads": 2, "mask": "boolean"},
        {"mask": "bias", "broadcast_gradient": True},
    ],
    ids=str,
)
def test_the_chunked_reference_is_what_autograd_gives(features, monkeypatch):
    monkeypatch.setattr(forward, "_CHUNK_SCORES", 2000)
    drawn = draw_arguments(RECIPE, case_with(**features), 0, "cpu")
    wide = map_tensors(drawn, lambda t: t.double() if t.is_floating_point() else t)
    torch.testing.assert_close(
        RECIPE.reference(*wide.args, **wide.kwargs),
        through_autograd(baselines.math, *wide.args, **wide.kwargs),
    )


@pytest.mark.parametrize("values", ["randn", "4*randn"])
@pytest.mark.parametrize(("scale", "passes"), [(0.25, True), (0.255, False)])
def test_the_tolerance_passes_pytorch_but_not_a_scale_two_percent_off(values, scale, passes):
    case = case_with(values)
    arguments = draw_arguments(RECIPE, case, 0, "cpu")
    gradients = through_autograd(scaled_dot_product_attention, *arguments.args, scale=scale)
    assert judge(expect(RECIPE, case, arguments, load_params()), gradients).passed == passes


def test_no_case_is_held_to_the_forward_grids_fixed_tolerance():
    cases = RECIPE.all_cases(load_params())
    assert cases[0].name == "s512"
    assert len({case.name for case in cases}) == len(cases)
    assert not any("grid" in case.tags for case in cases)


def test_random_cases_have_enough_rows_for_a_steady_tolerance():
    configs = [RECIPE.random_config(Random(seed)) for seed in range(50)]
    assert min(c["batch"] * c["heads"] * c["seq"] for c in configs) >= 4096

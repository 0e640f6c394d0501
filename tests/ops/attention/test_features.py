"""Structured masks, wide heads, dropout and a mask's gradient: the recipes' opt-in cases."""

import pytest
import torch
from torch.testing import assert_close

import cuda_cookbook as cc
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import OPT_IN, Case
from cuda_cookbook.harness.check.inputs import draw_arguments, map_tensors
from cuda_cookbook.harness.check.judge import expect, judge
from cuda_cookbook.harness.selection import select
from cuda_cookbook.ops.attention import baselines, reference
from cuda_cookbook.ops.attention.arguments import on_four_axes
from cuda_cookbook.ops.attention.cases import FURTHER_MASKS, MASKS
from cuda_cookbook.ops.attention.features import FeatureTensors, Options
from cuda_cookbook.ops.attention.recipe import RECIPE as FORWARD
from cuda_cookbook.ops.attention_backward import op
from cuda_cookbook.ops.attention_backward.recipe import RECIPE as BACKWARD
from cuda_cookbook.ops.attention_backward.variants import SHIPPED
from cuda_cookbook.ops.registry import starter

PARAMS = load_params()
SMALL = {"batch": 3, "heads": 4, "seq": 23, "dim": 8}
EDGES = [
    pytest.param(recipe, case, id=f"{recipe.name}:{case.name}")
    for recipe in (FORWARD, BACKWARD)
    for case in recipe.all_cases(PARAMS)
    if {"edge", OPT_IN} <= {*case.tags}
]


def in_float64(features):
    drawn = draw_arguments(BACKWARD, Case("test", SMALL | features), 0, "cpu")
    return map_tensors(drawn, lambda t: t.double() if t.is_floating_point() else t)


@pytest.mark.parametrize(
    "features",
    [
        *({"mask": mask, "keys": 30, "window": 4} for mask in FURTHER_MASKS),
        *({"mask": mask, "mask_gradient": True} for mask in ("learned", "key-bias", "bias")),
        {"value_dim": 16, "kv_heads": 2, "causal": True},
    ],
    ids=str,
)
def test_the_chunked_gradients_are_sdpas(features, monkeypatch):
    monkeypatch.setattr(reference, "_CHUNK_SCORES", 1000)
    given = in_float64(features)
    expected = baselines.with_backward(baselines.math, *given.args, **given.kwargs)
    assert_close(BACKWARD.reference(*given.args, **given.kwargs), expected)


def test_the_chunked_gradients_under_dropout_are_autograds(monkeypatch):
    given = in_float64({"dropout": 0.3, "kv_heads": 2})
    expected = baselines.with_backward(FORWARD.reference, *given.args, **given.kwargs)
    monkeypatch.setattr(reference, "_CHUNK_SCORES", 1000)
    assert_close(BACKWARD.reference(*given.args, **given.kwargs), expected)


@pytest.mark.parametrize("keys", [16, 17])
@pytest.mark.parametrize("mask", [*MASKS, *FURTHER_MASKS])
def test_a_masked_case_names_the_unit_that_its_backward_pass_will_need(mask, keys):
    case = Case("test", SMALL | {"mask": mask, "keys": keys})
    given = draw_arguments(BACKWARD, case, 0, "cpu")
    q, k, v, wide_mask = on_four_axes(*given.args[:3], given.kwargs["attn_mask"], False)
    options = (*FeatureTensors(), *Options(1.0, False), False)
    problem = op.BACKWARD.problem(q, q, q, q, k, v, wide_mask, None, *options)
    (launched,) = SHIPPED.units(DEFAULT_CAPABILITY, op.BACKWARD.config, problem)
    assert launched in BACKWARD.kernels.units(SHIPPED, case, DEFAULT_CAPABILITY)


def test_a_windows_flops_count_only_its_scores():
    case = Case("test", SMALL | {"mask": "window", "window": 5, "keys": 17, "value_dim": 16})
    mask = draw_arguments(FORWARD, case, 0, "cpu").kwargs["attn_mask"]
    assert FORWARD.flops(case) == 2 * 3 * 4 * (8 + 16) * mask.sum()


@pytest.mark.parametrize(
    ("only", "gets_them"), [(None, False), (["edge"], False), ([OPT_IN], True), (["holes"], True)]
)
def test_a_candidate_meets_an_opt_in_case_only_by_asking(only, gets_them, monkeypatch):
    monkeypatch.setattr("cuda_cookbook.harness.selection._for_cpu", lambda chosen, _: chosen)
    candidate = f"{starter('attention', '.py')}:run"
    cases = select("attention", PARAMS, candidates=[candidate], only=only, device="cpu").cases
    assert {OPT_IN in case.tags for case in cases} == {gets_them}


@pytest.mark.parametrize(("recipe", "case"), EDGES)
def test_the_kernels_are_right_on_the_opt_in_cases(recipe, case, each_family):
    if each_family == "portable" and case["dim"] > 128:
        pytest.skip("only Hopper takes wide heads")
    needs = "wgmma" if each_family == "hopper" else "mma.sync"
    units = recipe.kernels.units
    family = [v for v in recipe.variants if v.shipped and v.needs == needs]
    shipped = [v for v in family if units(v, case, DEFAULT_CAPABILITY)][-1]
    arguments = draw_arguments(recipe, case, 0, "cuda:0")
    results = recipe.kernels.bind(shipped)(*arguments.args, **arguments.kwargs)
    check = judge(expect(recipe, case, arguments, PARAMS), results)
    assert check.passed, check.failure


@pytest.mark.usefixtures("each_family")
def test_a_mask_that_changes_in_place_is_read_anew_at_each_replay(qkv):
    inputs = qkv(2, 3, 700)
    mask = torch.ones(700, 700, dtype=torch.bool, device="cuda").tril().triu(-100)
    graph = torch.cuda.CUDAGraph()
    with cc.strict():
        for _ in range(3):
            cc.attention(*inputs, mask)
        with torch.cuda.graph(graph):
            out = cc.attention(*inputs, mask)
    mask.logical_not_()
    graph.replay()
    assert_close(out.double(), reference.reference(*inputs, mask), atol=2e-3, rtol=2e-3)


@pytest.mark.gpu
@pytest.mark.hopper
def test_a_tile_that_the_mask_hides_is_never_read(qkv):
    q, k, v = qkv(1, 2, 1024)
    mask = torch.ones(1024, 1024, dtype=torch.bool, device="cuda").tril()
    mask[:, 256:768] = False
    expected = reference.reference(q, k, v, mask)
    v[:, :, 384:640] = torch.nan  # which a weight of 0 would not hide
    with cc.strict():
        assert_close(cc.attention(q, k, v, mask).double(), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.usefixtures("each_family")
@pytest.mark.parametrize("shape", [(90, 130), (3, 1, 130), (2, 3, 90, 130), (2, 1, 90, 1)], ids=str)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_bias_alone_gets_its_gradient_in_its_own_shape(qkv, shape, compiled):
    inputs, bias = qkv(2, 3, 90, keys=130), torch.randn(shape).half().cuda().requires_grad_()
    torch.compiler.reset()
    attend = cc.attention
    if compiled:
        attend = torch.compile(lambda *x: cc.attention(*x), fullgraph=True, backend="aot_eager")
    with cc.strict():
        found = torch.autograd.grad(attend(*inputs, bias), bias, inputs[0])
    expected = torch.autograd.grad(reference.reference(*inputs, bias), bias, inputs[0].double())
    assert_close(found, expected, atol=0.03, rtol=0.01)

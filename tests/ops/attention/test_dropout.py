"""Dropout in the kernels. Equal scores and an identity for V make the output show each draw."""

import itertools
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import cuda_cookbook as cc
from cuda_cookbook.flash import flash_attn_func
from cuda_cookbook.ops.attention.dropout_reference import factors, philox

KEYS = 64


def by_rows(q, k, v, dropout_p):
    return flash_attn_func(*(x.transpose(1, 2) for x in (q, k, v)), dropout_p).transpose(1, 2)


each_function = pytest.mark.parametrize("attend", [cc.attention, by_rows], ids=["sdpa", "flash"])


@pytest.fixture
def device(each_family):
    return "cuda"


@pytest.fixture(autouse=True)
def strictly():
    torch.manual_seed(0)
    with cc.strict():
        yield


def revealing(device, batch=8, heads=8, queries=2048):
    where = {"dtype": torch.bfloat16, "device": device}
    q, k = (torch.zeros(batch, heads, rows, 64, **where) for rows in (queries, KEYS))
    return q, k, torch.eye(KEYS, **where).repeat(batch, heads, 1, 1)


def assert_independent(a, b):
    """Their correlation is within five deviations of none."""
    pair = torch.stack([a.flatten(), b.flatten()]).double()
    assert torch.corrcoef(pair)[0, 1].abs() < 5 / a.numel() ** 0.5


def assert_neighbours_independent(kept):
    for axis, step in [(0, 1), (1, 1), (2, 1), (2, 8), (2, 64), (3, 1), (3, 8), (3, 16)]:
        assert_independent(kept, kept.roll(step, axis))
    assert_independent(kept, kept.roll((8, 8), (2, 3)))


def test_the_references_generator_is_philox_in_plain_integers():
    first, second, key = words = [0xFFFFFFFF, 0x85A308D3, 0xF3198A2E]
    for _ in range(7):
        high, low = divmod(0xD256D193 * first, 2**32)
        first, second, key = high ^ key ^ second, low, (key + 0x9E3779B9) % 2**32
    assert [*map(int, philox(*map(torch.tensor, words)))] == [first, second]


def test_the_definition_of_the_draws_has_its_rate_and_no_pattern():
    kept = factors(torch.tensor([-12345]), 0.25, range(4), 4, range(256), range(KEYS)) > 0
    assert kept.double().mean().item() == pytest.approx(0.75, abs=0.005)
    assert_neighbours_independent(kept)


@each_function
@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_the_rate_is_within_two_percent_and_the_mean_has_no_bias(device, attend, rate):
    weights = attend(*revealing(device), dropout_p=rate).double()
    assert (weights == 0).double().mean().item() == pytest.approx(rate, rel=0.02)
    assert weights.mean().item() * KEYS == pytest.approx(1, abs=0.008)  # bf16 rounds by 0.004
    assert_neighbours_independent(weights > 0)


@each_function
def test_each_call_draws_anew_and_a_seed_brings_the_draws_back(device, attend):
    inputs = revealing(device)

    def calls():
        torch.manual_seed(7)
        return [attend(*inputs, dropout_p=0.5) for _ in range(4)]

    first = calls()
    for earlier, later in itertools.pairwise(first):
        assert_independent(earlier, later)
    assert_close(calls(), first, atol=0, rtol=0)


def assert_both_passes_draw_alike(out, dv):
    """With an identity for the output's gradient, dV is the transpose of the weights."""
    assert torch.equal(out > 0, dv.mT > 0)
    assert 0.45 < (out > 0).float().mean() < 0.55


def step(attend, q, k, v):
    leaf = v.detach().requires_grad_()
    out = attend(q, k, leaf, dropout_p=0.5)
    return out.detach(), torch.autograd.grad(out, leaf, v)[0]


@each_function
@pytest.mark.parametrize("tool", ["eager", "checkpoint", "reentrant", "compile", "both"])
def test_the_backward_pass_draws_as_the_forward_pass_did(device, attend, tool):
    def layer(q, k, v):
        if tool in ("eager", "compile"):
            return attend(q, k, v, dropout_p=0.5)
        return checkpoint(
            partial(attend, dropout_p=0.5), q, k, v, use_reentrant=tool == "reentrant"
        )

    torch.compiler.reset()
    layer_ = torch.compile(layer, fullgraph=True) if tool in ("compile", "both") else layer
    (q, k, v), outs = revealing(device, queries=KEYS), []
    for _ in range(3):
        leaf = v.clone().requires_grad_()
        outs.append(layer_(q, k, leaf))
        torch.rand(9, device=device)
        outs[-1].backward(v)
        assert_both_passes_draw_alike(outs[-1], leaf.grad)
    assert_independent(outs[1], outs[2])


@each_function
def test_two_like_calls_in_one_compiled_graph_draw_apart(device, attend):
    def twice(*inputs):
        return attend(*inputs, dropout_p=0.5), attend(*inputs, dropout_p=0.5)

    torch.compiler.reset()
    inputs = [x.requires_grad_() for x in revealing(device, queries=KEYS)]
    assert_independent(*torch.compile(twice, fullgraph=True, backend="aot_eager")(*inputs))


@each_function
def test_each_replay_of_a_graph_draws_anew(device, attend):
    inputs, outs = revealing(device, queries=KEYS), []
    for _ in range(3):
        step(attend, *inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, dv = step(attend, *inputs)
    for _ in range(2):
        graph.replay()
        assert_both_passes_draw_alike(out, dv)
        outs.append(out.clone())
    assert_independent(*outs)


@each_function
def test_without_dropout_the_generator_is_left_alone(device, attend):
    before = torch.cuda.get_rng_state()
    attend(*revealing(device, queries=KEYS), dropout_p=0.0)
    assert torch.equal(torch.cuda.get_rng_state(), before)

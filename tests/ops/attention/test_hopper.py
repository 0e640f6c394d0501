"""The paths that only the Hopper kernel has: its schedule, its guesses and its early start."""

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.build.builder import build
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL, config_for


def on_hopper(test):
    return pytest.mark.gpu(pytest.mark.hopper(pytest.mark.usefixtures("strict")(test)))


@pytest.fixture
def strict():
    with cc.strict():
        yield


@pytest.mark.parametrize(
    ("dim", "mask"), [(64, MaskKind.KEYS), (64, MaskKind.GENERAL), (128, MaskKind.KEYS)]
)
def test_the_configs_with_the_fewest_spare_registers_do_not_spill(dim, mask):
    problem = Problem(1, 1, 1, 64, 64, dim, causal=True, mask=mask)
    (unit,) = HOPPER_KERNEL.units(DEFAULT_CAPABILITY, config_for, problem)
    kernels = build([unit])[unit].kernels
    assert {(kernel.spill_bytes, kernel.serialised_wgmma) for kernel in kernels} == {(0, False)}


@on_hopper
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("heads", "queries", "dim"),
    [(67, 640, 64), (331, 448, 64), (1001, 70, 64), (3, 5000, 64), (201, 700, 128)],
)
def test_every_row_is_computed_however_the_jobs_divide(
    qkv, assert_right, heads, queries, dim, causal
):
    assert_right(*qkv(1, heads, queries, dim), is_causal=causal)


@on_hopper
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("key", [3, 20, 70, 511])
@pytest.mark.parametrize("logit", [9.0, 12.0, 14.0, 100.0, 400.0])
def test_one_key_that_outgrows_the_guess(qkv, assert_right, dim, key, logit):
    q, k, v = qkv(1, 2, 130, dim, keys=512)
    q[..., 0], k[..., 0] = 0, 0
    q[:, :, ::7, 0], k[:, :, key, 0] = dim**0.5, logit
    assert_right(q, k, v)


@on_hopper
@pytest.mark.parametrize("shift", [-8.0, -13.0, -60.0, -300.0, 300.0])
def test_peaked_logits_far_from_zero(qkv, assert_right, shift):
    q, k, v = qkv(1, 2, 130, keys=512)
    q *= 5
    q[..., 0], k[..., 0] = 8, shift
    assert_right(q, k, v)


@on_hopper
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("keys", [64, 320, 336])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.999])
def test_a_boolean_mask_that_is_read_as_bits(qkv, assert_right, dim, keys, share):
    mask = torch.rand(2, 1, 301, keys, device="cuda") < share
    assert_right(*qkv(2, 3, 301, dim, keys=keys), mask)


@on_hopper
def test_a_key_mask_with_holes_or_nothing_in_it(qkv, assert_right):
    mask = torch.rand(4, 1, 1, 400, device="cuda") < 0.8
    mask[1], mask[2, ..., :200], mask[3, ..., 130:] = False, True, False
    assert_right(*qkv(4, 3, 300, keys=400), mask)


@on_hopper
def test_an_early_start_waits_for_the_previous_kernels_output(qkv):
    def chain(after_each):
        out = q
        for _ in range(20):
            out = cc.attention(out, out, out, scale=4.0)
            after_each()
        return out

    q, _, _ = qkv(1, 5, 4096)
    assert torch.equal(chain(lambda: None), chain(torch.cuda.synchronize))

import math

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.core.cards import Card
from cuda_cookbook.ops.softmax.variants import CLUSTER, REGISTERS, Problem, choose

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
# Either side of a vector, a warp, a block and a cluster, for each type.
WIDTHS = [
    1,
    2,
    7,
    8,
    9,
    64,
    129,
    255,
    999,
    1024,
    1025,
    3000,
    8192,
    16385,
    32768,
    50257,
    131072,
    262144,
    600001,
]


def assert_right(x, dim=-1, dtype=None):
    x = x.detach().requires_grad_()
    with cc.strict():
        y = cc.softmax(x, dim, dtype)
        upstream = torch.randn_like(y)
        (dx,) = torch.autograd.grad(y, x, upstream)
    assert (y.dtype, dx.dtype) == (dtype or x.dtype, x.dtype)
    assert y.is_contiguous()
    # Autograd keeps only the rounded result, so the gradient is that result's.
    kept, dy = y.double(), upstream.double()
    due = x.double().softmax(dim), kept * (dy - (kept * dy).sum(dim, keepdim=True))
    for found, expected, floor in zip((y, dx), due, (0, kept * 1e-6), strict=True):
        limits = torch.finfo(found.dtype)
        allowed = (
            (limits.eps + 1e-5) * expected.abs() + floor + max(limits.tiny * limits.eps, 2e-38)
        )
        is_right = ((found - expected).abs() <= allowed) | (found.isnan() & expected.isnan())
        assert is_right.all(), (x.shape, (~is_right).nonzero()[:3])


def test_only_long_rows_on_a_card_with_clusters_get_one():
    hopper, ada = Card.of((9, 0)), Card.of((8, 9))
    assert choose(Problem("bf16", "bf16", 131072), hopper) is CLUSTER
    assert choose(Problem("bf16", "bf16", 4096), hopper) is REGISTERS
    assert choose(Problem("bf16", "bf16", 131072), ada) is REGISTERS


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("portable", ["0", "1"])
def test_every_width_and_alignment_is_right(dtype, portable, monkeypatch):
    monkeypatch.setenv("COOKBOOK_PORTABLE", portable)
    for width in WIDTHS:
        rows = 3 * torch.randn(11, width + 8, device="cuda", dtype=dtype)
        for x in (rows[:, :width].contiguous(), rows[:, :width], rows[:, 3:-5]):
            assert_right(x)


@pytest.mark.gpu
@each_dtype
def test_short_ragged_rows_are_right_across_blocks(dtype):
    for width in (127, 129, 159, 161, 223, 225, 319, 321):
        for rows in (1, 32, 33, 1001):
            elements = 3 * torch.randn(rows * width + 1, device="cuda", dtype=dtype)
            for run in (elements[:-1], elements[1:]):
                assert_right(run.view(rows, width))


@pytest.mark.gpu
@pytest.mark.parametrize("width", [5, 143, 4096, 50257])
def test_a_result_in_fp32_is_not_rounded_on_its_way(width):
    x = torch.randn(9, width, device="cuda", dtype=torch.bfloat16)
    assert_right(x, dtype=torch.float32)
    with cc.strict(), torch.autocast("cuda"):
        torch.testing.assert_close(cc.softmax(x, -1), x.softmax(-1))


@pytest.mark.gpu
def test_a_narrower_dtype_rounds_the_input_first():
    x = 10 * torch.randn(9, 100, device="cuda")
    with cc.strict():
        torch.testing.assert_close(cc.softmax(x, 1, torch.bfloat16), x.softmax(1, torch.bfloat16))


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("width", [40, 143, 5000, 70001])
def test_masks_infinities_and_nan_give_pytorchs_rows(dtype, width):
    x = torch.randn(7, width, device="cuda", dtype=dtype)
    x[0, :-1] = x[1] = -math.inf
    x[2, 3], x[3, -1] = math.inf, math.nan
    x[4] = x[5, 1:] = torch.finfo(dtype).min
    x[6, 7] = torch.finfo(dtype).max
    assert_right(x)


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [0, 1, -2, 2])
def test_any_axis_runs_inside_strict(dim):
    for _ in range(3):  # the third call of a kind is replayed
        assert_right(torch.randn(5, 6, 7, device="cuda"), dim)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(), (0,), (0, 4), (4, 0)], ids=str)
def test_scalars_and_empty_tensors_work(shape):
    assert_right(torch.randn(shape, device="cuda"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.filterwarnings("ignore")
def test_an_axis_that_does_not_exist_is_pytorchs_error(device):
    with pytest.raises(IndexError, match="out of range"):
        cc.softmax(torch.ones(2, 3, device=device), 2)


@pytest.mark.gpu
@pytest.mark.hopper
def test_the_last_of_more_than_2_to_the_31_elements_is_right():
    x = torch.zeros(2**15 + 2, 2**16, device="cuda", dtype=torch.bfloat16)
    x[-2:].normal_()
    with cc.strict():
        torch.testing.assert_close(cc.softmax(x, -1)[-2:], x[-2:].softmax(-1), atol=0, rtol=1e-2)

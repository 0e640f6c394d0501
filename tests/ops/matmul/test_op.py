import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.core.cards import Card
from cuda_cookbook.ops.baselines import with_tf32
from cuda_cookbook.ops.matmul.variants import (
    FITTED_TILES,
    OVERLAPPED_LAUNCH,
    Problem,
    choose,
    config_for,
)

gpu = pytest.mark.gpu
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])


@pytest.fixture(autouse=True)
def strict():
    torch.manual_seed(0)
    with cc.strict():
        yield


@pytest.fixture(params=["0", "1"], ids=["native", "portable"])
def each_path(request, monkeypatch):
    monkeypatch.setenv("COOKBOOK_PORTABLE", request.param)


def integers(*shape, dtype=torch.float16):
    """Their products and sums are exact in fp32, so there is one right result, to the bit."""
    return torch.randint(-4, 5, shape, device="cuda").to(dtype)


def negated(matrix):
    """In the same layout."""
    whole = torch.empty(0, dtype=matrix.dtype, device="cuda").set_(matrix.untyped_storage())
    return (-whole).as_strided(matrix.shape, matrix.stride(), matrix.storage_offset())


def assert_exact(a, b):
    right = (a.double() @ b.double()).to(a.dtype)
    for sign in (1, 1, -1):  # the third call replays the second's launch
        assert torch.equal(cc.matmul(a if sign > 0 else negated(a), b), sign * right)


def hopper_rung(m, n, sm_count):
    return choose(Problem(m, n, 512, "fp16"), Card.of((9, 0), sm_count))


def test_smaller_tiles_are_chosen_only_where_large_ones_would_leave_the_card_idle():
    assert hopper_rung(1024, 1024, sm_count=132) is FITTED_TILES
    assert hopper_rung(4096, 4096, sm_count=132) is OVERLAPPED_LAUNCH
    assert hopper_rung(1024, 1024, sm_count=16) is OVERLAPPED_LAUNCH


@pytest.mark.parametrize(
    ("shape", "tile"),
    [((1024, 1024), (64, 128)), ((1270, 1528), (128, 128)), ((3000, 3064), (128, 192))],
)
def test_the_fitted_tile_fills_the_last_turn(shape, tile):
    config = config_for(FITTED_TILES, Problem(*shape, 512, "fp16"), Card.of((9, 0)))
    assert (config["tile_m"], config["tile_n"]) == tile


@pytest.mark.parametrize(
    ("problem", "capability", "name"),
    [
        (Problem(64, 64, 4096, "fp32"), (9, 0), "split-k-fp32"),
        (Problem(64, 64, 1 << 20, "fp16"), (9, 0), "split-k"),
        (Problem(64, 64, 1 << 20, "tf32"), (9, 0), "split-k-mma"),
        (Problem(64, 64, 1 << 20, "fp16"), (8, 9), "split-k-mma"),
        (Problem(64, 64, 256, "fp16"), (9, 0), "fitted-tiles"),
        (Problem(4096, 4096, 1 << 16, "fp16"), (9, 0), "overlapped-launch"),
    ],
)
def test_only_a_long_sum_with_a_small_result_is_split(problem, capability, name):
    assert choose(problem, Card.of(capability)).name == name


@gpu
@pytest.mark.usefixtures("each_path")
def test_a_million_terms_err_no_more_than_twice_cublass():
    a, b = torch.randn(2, 64, 1 << 20, device="cuda", dtype=torch.float16)
    right = a.double() @ b.double().T
    ours, theirs = ((f(a, b.T) - right).abs().max() for f in (cc.matmul, torch.matmul))
    assert ours <= 2 * theirs


@gpu
@each_dtype
@pytest.mark.usefixtures("each_path")
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (5, 7, 0),
        (0, 8, 8),
        (8, 0, 8),
        (1, 1, 1),
        (131, 257, 77),
        (3, 8, 5000),
        (130, 200, 9001),
        (4101, 4040, 328),
    ],
)
def test_sizes_that_fit_no_tile_are_right(dtype, m, n, k):
    assert_exact(integers(m, k, dtype=dtype), integers(k, n, dtype=dtype))


LAYOUTS = {
    "contiguous": lambda rows, columns: integers(rows, columns),
    "transposed": lambda rows, columns: integers(columns, rows).T,
    "sliced": lambda rows, columns: integers(rows, columns + 64)[:, 8 : 8 + columns],
    "offset": lambda rows, columns: integers(rows * columns + 1)[1:].view(rows, columns),
    "broadcast": lambda rows, columns: integers(columns).expand(rows, columns),
}


@gpu
@pytest.mark.usefixtures("each_path")
@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_any_layouts_are_right(left, right):
    assert_exact(LAYOUTS[left](4040, 200), LAYOUTS[right](200, 4040))


@gpu
@pytest.mark.parametrize(
    "shapes", [((2, 3, 9), (9, 4)), ((9,), (9, 4)), ((3, 9), (9,)), ((9,), (9,))]
)
def test_vectors_and_a_batch_on_the_left_are_taken_as_by_pytorch(shapes):
    assert_exact(*(integers(*shape) for shape in shapes))


@gpu
def test_a_chain_of_products_waits_for_each_result():
    x = start = integers(4096, 4096)
    shift = torch.eye(4096, device="cuda", dtype=torch.float16).roll(300, 1)
    for _ in range(20):
        x = cc.matmul(x, shift)
    assert torch.equal(x, start.roll(20 * 300, 1))


@gpu
@pytest.mark.usefixtures("each_path")
def test_fp32_is_multiplied_in_full_unless_tf32_is_allowed():
    x, identity = torch.randn(200, 200, device="cuda"), torch.eye(200, device="cuda")
    assert torch.equal(cc.matmul(x, identity), x)
    rounded = with_tf32(True, cc.matmul, x, identity)
    assert not torch.equal(rounded, x)
    torch.testing.assert_close(rounded, x, rtol=2**-11, atol=0)


@gpu
def test_nvidias_variable_vetoes_tf32(monkeypatch):
    x, identity = torch.randn(200, 200, device="cuda"), torch.eye(200, device="cuda")
    assert not torch.equal(with_tf32(True, cc.matmul, x, identity), x)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert torch.equal(with_tf32(True, cc.matmul, x, identity), x)


@gpu
@each_dtype
def test_a_nan_spoils_only_its_own_row(dtype):
    a, b = integers(130, 72, dtype=dtype), integers(72, 264, dtype=dtype)
    a[-1, -1] = float("nan")
    out = cc.matmul(a, b)
    assert out[-1].isnan().all()
    assert not out[:-1].isnan().any()


@gpu
def test_autocast_chooses_the_dtype():
    a, b = integers(40, 24, dtype=torch.float32), integers(24, 16)
    with torch.autocast("cuda", torch.bfloat16):
        torch.testing.assert_close(cc.matmul(a, b), a @ b, rtol=0, atol=0)


@gpu
def test_inner_sizes_that_differ_are_named():
    with pytest.raises(RuntimeError, match=r"\(3, 4\) and \(5, 6\)"):
        cc.matmul(integers(3, 4), integers(5, 6))

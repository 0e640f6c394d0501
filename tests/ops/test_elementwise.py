"""`cc.add`, `cc.relu` and `cc.transpose` on the GPU, where nothing may fall back."""

import itertools

import pytest
import torch

import cuda_cookbook as cc

pytestmark = pytest.mark.gpu

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
INF, NAN = float("inf"), float("nan")


@pytest.fixture(autouse=True)
def strict():
    torch.manual_seed(0)
    with cc.strict():
        yield


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def assert_same(found, expected, **options):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True, **options)


@each_dtype
@pytest.mark.parametrize("length", [0, 1, 4 * 1000 + 3])
@pytest.mark.parametrize("offset", [0, 1])
def test_any_length_and_offset_is_right(dtype, length, offset):
    a, b = randn(length + offset, dtype=dtype)[offset:], randn(length, dtype=dtype)
    assert_same(cc.add(a, b), a + b)
    assert_same(cc.relu(a), torch.relu(a))


LAYOUTS = {
    "contiguous": lambda: randn(4, 5, 6, 7),
    "channels-last": lambda: randn(4, 5, 6, 7).contiguous(memory_format=torch.channels_last),
    "permuted": lambda: randn(7, 6, 5, 4).permute(3, 2, 1, 0),
    "sliced": lambda: randn(4, 5, 9, 14)[:, :, 1:7, ::2],
    "row": lambda: randn(7),
    "channel": lambda: randn(5, 1, 1),
    "scalar": lambda: randn(),
}


@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_add_broadcasts_and_lays_its_result_out_as_pytorch_does(left, right):
    for _ in range(3):  # the third call replays the second's launch
        a, b = LAYOUTS[left](), LAYOUTS[right]()
        assert_same(cc.add(a, b), a + b, check_stride=a.dim() == 4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_relu_keeps_the_layout(layout):
    x = LAYOUTS[layout]()
    assert_same(cc.relu(x), torch.relu(x), check_stride=True)


def test_many_axes_and_very_tall_matrices_are_right():
    x = randn(*[2] * 10)
    assert_same(cc.add(x, x.transpose(0, 9)), x + x.transpose(0, 9))
    assert_same(cc.relu(x), torch.relu(x))
    tall, row = randn(70_000, 300), randn(300)
    assert_same(cc.add(tall, row), tall + row)


def test_shapes_that_do_not_broadcast_are_refused():
    with pytest.raises(RuntimeError):
        cc.add(randn(3), randn(4))


@each_dtype
def test_relu_treats_nan_and_infinities_as_pytorch_does(dtype):
    pairs = list(itertools.product([NAN, INF, -INF, 0.0, -0.0, 2.0, -2.0], [NAN, INF, 3.0]))
    x, upstream = torch.tensor(pairs, device="cuda", dtype=dtype).T
    x.requires_grad_()
    found, expected = cc.relu(x), torch.relu(x)
    assert_same(found, expected)
    (gradient,) = torch.autograd.grad(found, x, upstream)
    assert_same(gradient, *torch.autograd.grad(expected, x, upstream))
    assert (gradient[x <= 0] == 0).all()


def test_more_than_2_to_the_32_elements_are_right():
    side = 2**16
    if torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("needs 24 GB of free GPU memory")
    x = torch.empty(side + 1, side, device="cuda", dtype=torch.float16).normal_()
    ends = [0, side // 2, side]
    assert_same(cc.add(x, x)[ends], 2 * x[ends])
    assert_same(cc.add(x, x[0])[ends], x[ends] + x[0])
    assert_same(cc.relu(x)[ends], torch.relu(x[ends]))
    assert_same(cc.transpose(x)[:, ends], x[ends].T)
    del x
    torch.cuda.empty_cache()


@each_dtype
@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (1, 300), (65, 127), (256, 384)])
def test_transpose_makes_a_contiguous_copy_of_any_matrix(dtype, shape):
    x = randn(*shape, dtype=dtype)
    for view in (x, x.T, x[:, 1::2]):
        out = cc.transpose(view)
        assert_same(out, view.T)
        assert out.is_contiguous()

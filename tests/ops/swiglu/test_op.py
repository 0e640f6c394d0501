"""`cc.swiglu` and `cc.geglu`, against their formulas in float64."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F

import cuda_cookbook as cc
from cuda_cookbook.core.errors import UnsupportedError

GATES = {
    "silu": (cc.swiglu, F.silu),
    "gelu": (cc.geglu, F.gelu),
    "tanh": (partial(cc.geglu, approximate="tanh"), partial(F.gelu, approximate="tanh")),
}
each_gate = pytest.mark.parametrize("kind", GATES)
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda", dtype=dtype)


def step(function, gate, up, upstream):
    leaves = [x.detach().requires_grad_() for x in (gate, up)]
    out = function(*leaves)
    return out, *torch.autograd.grad(out, leaves, upstream)


def assert_right(gate, up, kind="silu"):
    """Three times, since the third call replays the second."""
    ours, activation = GATES[kind]
    upstream = randn(*gate.shape, dtype=gate.dtype)
    exact = step(lambda g, u: activation(g) * u, gate.double(), up.double(), upstream.double())
    rtol = max(torch.finfo(gate.dtype).eps, 2e-6)
    for _ in range(3):
        with cc.strict():
            found = step(ours, gate, up, upstream)
        assert {x.dtype for x in found} == {gate.dtype}
        torch.testing.assert_close([x.double() for x in found], [*exact], atol=2e-5, rtol=rtol)
    return found[0]


@pytest.mark.gpu
@each_gate
@each_dtype
@pytest.mark.parametrize("shape", [(), (0, 8), (3, 50, 64), (7, 131)], ids=str)
def test_results_and_gradients_are_the_formulas(kind, dtype, shape):
    assert_right(4 * randn(*shape, dtype=dtype), randn(*shape, dtype=dtype), kind)


LAYOUTS = {
    "halves": lambda: randn(3, 50, 128).chunk(2, -1),
    "odd-halves": lambda: randn(50, 262).chunk(2, -1),
    "interleaved": lambda: randn(50, 64, 2).unbind(-1),
    "offset": lambda: (randn(1025)[1:], randn(1024)),
    "one-transposed": lambda: (randn(40, 24).T, randn(24, 40)),
    "channels-last": lambda: randn(2, 5, 6, 16).permute(0, 3, 1, 2).chunk(2, 1),
    "some-tokens": lambda: randn(3, 50, 128)[:, :20].chunk(2, -1),
    "expanded": lambda: (randn(1, 64).expand(9, 64), randn(9, 1).expand(9, 64)),
    "columns": lambda: randn(50, 2).chunk(2, -1),
    "ten-axes": lambda: randn(*[2] * 10).unbind(3),
}


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_right(layout):
    assert_right(*LAYOUTS[layout]())


@pytest.mark.gpu
def test_the_result_keeps_the_inputs_order_in_memory():
    out = assert_right(*LAYOUTS["channels-last"]())
    assert out.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.gpu
def test_the_halves_of_a_projection_are_not_copied():
    gate, up = randn(4, 256, 2048).chunk(2, -1)
    torch.cuda.reset_peak_memory_stats()
    with cc.strict():
        out = cc.swiglu(gate, up)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < out.nbytes


@pytest.mark.gpu
@each_gate
@each_dtype
def test_extreme_gates_give_what_pytorch_gives(kind, dtype):
    values = [float("nan"), float("inf"), -float("inf"), 6e4, -6e4, 100, -100, 0]
    gate = torch.tensor(values, device="cuda", dtype=dtype)
    ones, (ours, activation) = torch.ones_like(gate), GATES[kind]
    with cc.strict():
        found = step(ours, gate, ones, ones)
    expected = step(lambda g, u: activation(g) * u, gate, ones, ones)
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.gpu
@pytest.mark.parametrize("halves", [False, True])
def test_more_than_2_to_the_31_elements_are_right_to_the_last(halves):
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB")
    rows, width = 2**17 + 3, 2**14
    gate, up = randn(rows, 2 * width).chunk(2, -1) if halves else randn(2, rows, width)
    with cc.strict():
        found = step(cc.swiglu, gate, up, up)
        for part in (slice(0, 4), slice(2**16 - 2, 2**16 + 2), slice(-6, None)):
            alone = step(cc.swiglu, gate[part].clone(), up[part].clone(), up[part].clone())
            assert all(torch.equal(x[part], y) for x, y in zip(found, alone, strict=True))
    del found, gate, up
    torch.cuda.empty_cache()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("up", "reason"),
    [(lambda: randn(8), "shape"), (lambda: randn(4, 8, dtype=torch.float32), "dtype")],
    ids=["broadcast", "mixed"],
)
def test_operands_that_differ_go_to_pytorch(up, reason):
    gate, up = randn(4, 8), up()
    with pytest.warns(UserWarning, match=f"differ in {reason}"):
        assert torch.equal(cc.swiglu(gate, up), F.silu(gate) * up)
    with cc.strict(), pytest.raises(UnsupportedError, match=reason):
        cc.swiglu(gate, up)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.filterwarnings("ignore")
def test_an_unknown_approximation_is_refused(device):
    x = torch.ones(4, device=device)
    with pytest.raises(RuntimeError, match="approximate"):
        cc.geglu(x, x, approximate="silu")

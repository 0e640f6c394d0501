import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.ops.attention.reference import reference, yardstick


@pytest.fixture
def kernel(each_family):
    """Makes `cc.attention` run one of the two shipped kernels, or raise."""
    with cc.strict():
        yield each_family


@pytest.fixture
def qkv():
    torch.manual_seed(0)

    def draw(batch, heads, queries, dim=64, *, keys=None, kv_heads=None, **where):
        where = {"dtype": torch.float16, "device": "cuda", **where}
        kv_shape = (batch, kv_heads or heads, queries if keys is None else keys, dim)
        shapes = ((batch, heads, queries, dim), kv_shape, kv_shape)
        return tuple(torch.randn(shape, **where) for shape in shapes)

    return draw


@pytest.fixture
def assert_right():
    """Holds `cc.attention` to twice the yardstick's error plus one rounding, and returns it."""

    def check(*args, **kwargs):
        out = cc.attention(*args, **kwargs)
        right, careful = reference(*args, **kwargs), yardstick(*args, **kwargs)
        rounding = torch.finfo(careful.dtype).eps * right.abs().max()
        allowed = (2 * (careful - right).abs().max() + rounding).item()
        assert out.dtype == careful.dtype
        for _ in range(2):  # the third call replays the second's launch
            assert torch.equal(cc.attention(*args, **kwargs), out)
        torch.testing.assert_close(out.double(), right, atol=allowed, rtol=0)
        return out

    return check

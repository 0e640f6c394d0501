import importlib
import sys

import pytest
import torch

from cuda_cookbook import CookbookError, strict
from cuda_cookbook.ops.attention.reference import reference


def test_the_import_fails_without_a_gpu_so_that_callers_can_guard_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delitem(sys.modules, "fa_s512", raising=False)
    with pytest.raises(ImportError, match="needs a CUDA GPU"):
        importlib.import_module("fa_s512")


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(3, 2, 4, 512, 64, dtype=torch.float16, device="cuda").unbind()


@pytest.mark.gpu
@pytest.mark.parametrize("portable", ["0", "1"])
def test_gives_the_formula_on_our_kernel(inputs, monkeypatch, portable):
    from fa_s512 import fa_s512

    monkeypatch.setenv("COOKBOOK_PORTABLE", portable)
    with strict():
        out = fa_s512(*inputs)
    torch.testing.assert_close(out.double(), reference(*inputs), atol=2e-3, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda k: k[:, :, :500], r"K must have shape .* not \[2, 4, 500, 64\]"),
        (lambda k: k[:1], r"Q has shape \[2, 4, 512, 64\] but K has \[1, 4"),
        (lambda k: k.float(), "K must have dtype float16, not torch.float32"),
        (lambda k: k.cpu(), "K must be on a CUDA device, not on cpu"),
        (lambda k: None, "K must be a tensor"),
    ],
)
def test_anything_else_raises_and_names_the_cause(inputs, spoil, cause):
    from fa_s512 import fa_s512

    q, k, v = inputs
    with pytest.raises(CookbookError, match=cause):
        fa_s512(q, spoil(k), v)

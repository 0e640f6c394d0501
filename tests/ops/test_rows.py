"""The reductions' shared parts, and PyTorch's own samples for their twins."""

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.peers import call_peer
from cuda_cookbook.ops.rows import as_rows, count_and_width

WHOLE = torch.arange(2 * 3 * 4 * 5 * 6.0).view(2, 3, 4, 5, 6)
IN_PLACE = {
    "contiguous": WHOLE,
    "columns": WHOLE[..., 1:4],
    "shifted-tokens": WHOLE[0, 0, :, :-1],
    "heads-and-tokens-swapped": WHOLE[0].transpose(1, 2),
    "broadcast-rows": WHOLE[0, 0, 0, 0].expand(7, 6),
    "one-column": WHOLE[..., ::6],
}
COPIED = {
    "transposed": WHOLE.mT,
    "every-other": WHOLE.view(-1)[::2],
    "four-strides": WHOLE[:, :2, :3, :4],
    "nine-axes": WHOLE.view(2, 3, 2, 2, 5, 1, 1, 1, 6),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_rows_with_up_to_three_strides_are_read_in_place(name):
    assert as_rows(IN_PLACE[name]) is IN_PLACE[name]


@pytest.mark.parametrize("name", COPIED)
def test_other_layouts_become_a_matrix_of_the_same_rows(name):
    x = COPIED[name]
    rows = as_rows(x)
    assert rows.is_contiguous()
    assert torch.equal(torch.atleast_2d(rows), x.reshape(-1, x.size(-1)))


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*IN_PLACE, *COPIED])
def test_a_kernel_finds_the_rows_of_every_layout(name):
    layout = (IN_PLACE | COPIED)[name]
    values = torch.randn(WHOLE.numel(), device="cuda")
    x = values.as_strided(layout.shape, layout.stride(), layout.storage_offset())
    with cc.strict():
        torch.testing.assert_close(cc.softmax(x, -1), x.softmax(-1))


def test_more_rows_than_the_kernels_can_number_are_refused():
    assert count_and_width(torch.empty(4, 5, 6, device="meta"), row_axes=2) == (4, 30)
    with pytest.raises(UnsupportedError, match="at most"):
        count_and_width(torch.empty(2**31, 1, device="meta"))


def test_a_peer_that_is_missing_or_refuses_skips_the_case():
    assert call_peer("math", "sqrt", 4) == 2
    with pytest.raises(UnsupportedError, match="does not load"):
        call_peer("no_such_peer", "softmax")
    with pytest.raises(UnsupportedError, match="refuses"):
        call_peer("math", "sqrt", -1)


def with_gradient(function, sample, dtype):
    def cast(x):
        return x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x

    x = cast(sample.input).detach().requires_grad_()
    out = function(x, *map(cast, sample.args), **{k: cast(v) for k, v in sample.kwargs.items()})
    upstream = torch.linspace(-1, 2, out.numel()).bfloat16().view(out.shape).to(out)
    return out.double(), torch.autograd.grad(out, x, upstream)[0].double()


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["softmax", "nn.functional.cross_entropy"])
def test_pytorchs_own_samples_pass(name, dtype):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    ours, on_our_kernels = getattr(cc, name.rpartition(".")[2]), 0
    for info in (info for info in op_db if info.name == name):
        for sample in info.sample_inputs("cuda", dtype):
            try:
                with cc.strict():
                    found = with_gradient(ours, sample, dtype)
            except UnsupportedError:
                found, expected = (with_gradient(f, sample, dtype) for f in (ours, info.op))
            else:
                on_our_kernels += 1
                expected = with_gradient(info.op, sample, torch.float64)
            error = 8 * torch.finfo(dtype).eps
            torch.testing.assert_close(found, expected, atol=error, rtol=error, equal_nan=True)
    assert on_our_kernels >= 5

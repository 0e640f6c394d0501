from functools import partial

import pytest
import torch
from torch.nn import functional as F

import cuda_cookbook as cc
from cuda_cookbook.ops.linear_cross_entropy.chunk_size import chunk_rows
from cuda_cookbook.ops.linear_cross_entropy.chunks import sweep

each_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str
)
each_reduction = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw(rows, classes, dtype=torch.float32, device="cuda", dim=64):
    x, weight = (torch.randn(n, dim, device=device, dtype=dtype) for n in (rows, classes))
    target = torch.randint(classes, (rows,), device=device)
    target[1::3] = -100
    return x, weight / dim**0.5, target


def twin(x, weight, target, **options):
    logits = F.linear(x, weight)
    return F.cross_entropy(
        logits if x.dtype == torch.float64 else logits.float(), target, **options
    )


def ours(*tensors, **options):
    with cc.strict():
        return cc.linear_cross_entropy(*tensors, **options)


def step(function, x, weight, target, scale=1.0, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in (x, weight)]
    loss = function(*leaves, target, **options)
    upstream = scale * torch.linspace(0.75, 3, loss.numel()).view(loss.shape).to(loss)
    return loss, *torch.autograd.grad(loss, leaves, upstream)


def assert_as_close_as_pytorch(x, weight, target, **options):
    exact = step(twin, x.double(), weight.double(), target, **options)
    found, pytorchs = (step(f, x, weight, target, **options) for f in (ours, twin))
    for got, other, due in zip(found, pytorchs, exact, strict=True):
        assert (got.shape, got.dtype) == (other.shape, other.dtype)
        assert (got - due).norm() <= 1.5 * (other - due).norm() + 1e-5 * due.norm()


def test_chunks_are_even_and_at_most_a_quarter_of_many_rows():
    assert [chunk_rows(n) for n in (1, 512, 600, 8192, 100_000)] == [1, 512, 384, 2048, 4096]


def test_chunks_grow_to_half_the_rows_where_there_is_room():
    rooms = 0, 3000, 4096, 100_000
    assert [chunk_rows(8192, room) for room in rooms] == [2048, 2816, 4096, 4096]
    assert chunk_rows(2048, 100_000) == 1024


@pytest.mark.parametrize("classes", [5, 32, 37])
def test_a_sweep_adds_up_its_chunks(classes):
    def kernel(inputs, outputs, scalars):
        (target, scales), (logits, losses) = inputs, outputs
        leaf = logits.clone().requires_grad_()
        found = F.cross_entropy(leaf, target, reduction="none")
        losses.copy_(found.detach())
        logits.copy_(torch.autograd.grad(found, leaf, scales)[0])

    x, weight, target = draw(1100, classes, device="cpu", dim=8)
    dx, dw, scales = torch.empty_like(x), torch.empty_like(weight), torch.linspace(0.75, 3, 1100)
    losses = sweep(kernel, x, weight, target, (-100, 0.0), scales, dx, dw)
    expected = step(twin, x, weight, target, reduction="none")
    torch.testing.assert_close((losses, dx, dw), expected, atol=1e-4, rtol=1e-4)


def test_shapes_that_do_not_fit_are_named():
    x, weight, target = draw(6, 10, device="cpu")
    with pytest.raises(
        cc.CookbookError, match=r"weight \[classes, D\], not \(6, 64\) and \(64, 10\)"
    ):
        cc.linear_cross_entropy(x, weight.T, target)
    with pytest.raises(cc.CookbookError, match="one class for each row"):
        cc.linear_cross_entropy(x, weight, target[1:])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_rows_may_have_several_axes(device):
    x, weight, target = draw(12, 10, device=device)
    found = cc.linear_cross_entropy(x.view(3, 4, -1), weight, target.view(3, 4), reduction="none")
    torch.testing.assert_close(found, twin(x, weight, target, reduction="none").view(3, 4))


@pytest.mark.gpu
@each_dtype
@each_reduction
def test_it_is_as_close_to_float64_as_pytorch_is(dtype, reduction):
    for rows, classes, smoothing in [
        (300, 2, 0.0),
        (700, 131, 0.1),
        (2100, 4096, 0.0),
        (40, 50257, 0.1),
    ]:
        tensors = draw(rows, classes, dtype)
        assert_as_close_as_pytorch(*tensors, reduction=reduction, label_smoothing=smoothing)


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("classes", [8200, 128256, 262147])
def test_targets_at_either_end_of_a_long_row_are_found(dtype, classes):
    x, weight, target = draw(48, classes, dtype, dim=20)
    target[:16] = torch.arange(-8, 8) % classes
    assert_as_close_as_pytorch(x, weight, target, label_smoothing=0.1)


@pytest.mark.gpu
def test_an_ignored_row_adds_nothing_to_dx_even_if_it_is_not_finite():
    x, weight, target = draw(6, 9000, torch.bfloat16)
    x[1] = torch.nan
    loss, dx, _ = step(ours, x, weight, target)
    assert loss.isfinite() and dx.isfinite().all() and not dx[1].any()


@pytest.mark.gpu
def test_fp16_keeps_small_probabilities_for_a_scaled_loss():
    x, weight, target = draw(2000, 50000, torch.float16)
    target = target.clamp(max=10)  # so that most of the weight's gradient is from probabilities
    found = step(ours, x, weight, target, 1024.0)[2][11:]
    exact = step(twin, x.double(), weight.double(), target, 1024.0)[2][11:]
    assert (found - exact).norm() < 1e-3 * exact.norm()


@pytest.mark.gpu
@each_reduction
@pytest.mark.parametrize("rows", [0, 5])
def test_no_target_that_counts_gives_what_pytorch_gives(reduction, rows):
    x, weight, target = draw(rows, 40)
    both = (step(f, x, weight, target.fill_(-100), reduction=reduction) for f in (ours, twin))
    torch.testing.assert_close(*both, equal_nan=True)


@pytest.mark.gpu
@each_reduction
@pytest.mark.parametrize("trained", [0, 1])
def test_either_factor_may_be_frozen(reduction, trained):
    tensors = draw(600, 100)
    leaf = tensors[trained].requires_grad_()
    both = (torch.autograd.grad(f(*tensors, reduction=reduction).sum(), leaf) for f in (ours, twin))
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
def test_gradients_have_the_same_bits_twice_without_waiting_for_the_gpu():
    x, weight, target = draw(3000, 5000, torch.bfloat16)
    leaves = x.requires_grad_(), weight.requires_grad_()
    ours(x, weight, target)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = ours(x, weight, target)
        runs = [torch.autograd.grad(3 * loss, leaves, retain_graph=True) for _ in range(2)]
        runs.append(torch.autograd.grad(3 * ours(x, weight, target), leaves))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(runs[1:], [runs[0]] * 2, atol=0, rtol=0)


@pytest.mark.gpu
def test_autocast_multiplies_in_its_type_and_gives_fp32_gradients():
    tensors = draw(600, 1000)
    both = (step(torch.autocast("cuda", torch.bfloat16)(f), *tensors) for f in (ours, twin))
    torch.testing.assert_close(*both, atol=1e-4, rtol=2e-2)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
def test_second_derivatives_are_pytorchs():
    def penalty(function, x, weight, target):
        return torch.autograd.grad(function(x, weight, target), x, create_graph=True)[0].norm()

    tensors = draw(9, 20)
    both = (step(partial(penalty, f), *tensors) for f in (cc.linear_cross_entropy, twin))
    torch.testing.assert_close(*both)


@pytest.mark.gpu
def test_it_never_holds_all_the_logits():
    x, weight, target = draw(8192, 8192, torch.bfloat16)
    step(ours, x, weight, target)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(ours, x, weight, target)
    assert torch.cuda.max_memory_allocated() - before < len(x) * len(weight) * x.element_size() / 2

"""`cc.attention` among PyTorch's other features."""

import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import cuda_cookbook as cc
from cuda_cookbook.ops.attention.op import ATTENTION
from cuda_cookbook.ops.attention.reference import reference

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def transposed(tensor):
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def layer(packed, attention=cc.attention):
    q, k, v = packed.unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
    return attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2) + 1


@pytest.mark.parametrize("layout", [torch.clone, transposed, lambda t: t.mT.contiguous().mT])
def test_opcheck(kernel, qkv, layout):
    inputs = [layout(tensor).requires_grad_() for tensor in qkv(2, 3, 70)]
    torch.library.opcheck(ATTENTION.kernel_op, (*inputs, None, 0.125, False, True))


@pytest.mark.parametrize("device", DEVICES)
def test_compiling_can_be_the_very_first_use(device):
    script = f"""
import torch, cuda_cookbook as cc
q = torch.randn(1, 2, 64, 64, dtype=torch.half, device="{device}")
compiled = torch.compile(lambda q: cc.attention(q, q, q), fullgraph=True, backend="aot_eager")
assert torch.equal(compiled(q), cc.attention(q, q, q))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_compiles_whole_for_any_length(kernel):
    torch.compiler.reset()
    torch.manual_seed(0)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for length in (70, 130):
        packed = torch.randn(2, length, 3 * 2 * 64, dtype=torch.float16, device="cuda")
        torch.testing.assert_close(compiled(packed), layer(packed))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:cc.attention is calling PyTorch")
def test_a_graph_for_any_shape_is_not_reused_for_a_head_that_is_too_large(qkv):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *x: cc.attention(*x, scale=0.05), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for dim in (64, 264):
        inputs = qkv(2, 3, 70, dim)
        right = reference(*inputs, scale=0.05)
        torch.testing.assert_close(compiled(*inputs).double(), right, atol=3e-3, rtol=0)


@pytest.mark.gpu
def test_a_compiled_function_still_heeds_strict(qkv):
    torch.compiler.reset()
    inputs = qkv(1, 2, 16, dtype=torch.float64)
    compiled = torch.compile(lambda *x: cc.attention(*x), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), reference(*inputs))
    with cc.strict(), pytest.raises(RuntimeError, match="has no kernel"):
        compiled(*inputs)


@pytest.mark.usefixtures("each_family")
def test_compiled_training_gives_the_formulas_gradient():
    torch.compiler.reset()
    torch.manual_seed(0)
    packed = torch.randn(2, 70, 384, dtype=torch.float16, device="cuda", requires_grad=True)
    with cc.strict():
        ours = torch.autograd.grad(torch.compile(layer, fullgraph=True)(packed).sum(), packed)
    right = torch.autograd.grad(layer(packed.double(), reference).sum(), packed)
    torch.testing.assert_close(ours, right, atol=0.02, rtol=0.01)


def test_a_tracer_sees_the_op_even_after_an_eager_call(kernel, qkv):
    first, second = qkv(1, 2, 64), qkv(1, 2, 64)
    cc.attention(*first)
    graph = make_fx(lambda *inputs: cc.attention(*inputs))(*first)
    assert torch.equal(graph(*second), cc.attention(*second))


def test_autocast_casts_as_it_does_for_sdpa(kernel, qkv):
    q, k, v = qkv(1, 2, 64)
    cc.attention(q, k, v)
    right = cc.attention(q.bfloat16(), k.bfloat16(), v.bfloat16())
    with torch.autocast("cuda", dtype=torch.bfloat16):
        for inputs in [(q, k, v), (q.float(), k, v.float())] * 2:
            torch.testing.assert_close(cc.attention(*inputs), right, atol=0, rtol=0)


def test_a_captured_graph_replays_on_new_values(kernel, qkv):
    q, k, v = qkv(2, 3, 200)
    cc.attention(q, k, v)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = cc.attention(q, k, v)
    q.normal_()
    graph.replay()
    assert torch.equal(out, cc.attention(q, k, v))


def test_runs_on_the_callers_stream(kernel, qkv):
    q, k, v = qkv(2, 3, 200)
    right, late = cc.attention(q, k, v), torch.zeros_like(q)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        out = cc.attention(late.copy_(q), k, v)
    torch.cuda.synchronize()
    assert torch.equal(out, right)


def test_runs_on_the_tensors_device(kernel, qkv, assert_right):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert assert_right(*qkv(2, 3, 200, device="cuda:1")).device == torch.device("cuda:1")
    assert torch.cuda.current_device() == 0


def test_deterministic_mode_gives_the_same_bits_twice(kernel, qkv):
    inputs = qkv(4, 8, 1000, requires_grad=True)

    def step():
        out = cc.attention(*inputs)
        return out, *torch.autograd.grad(out, inputs, out)

    torch.use_deterministic_algorithms(True)
    try:
        torch.testing.assert_close(step(), step(), atol=0, rtol=0)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("each_family")
@pytest.mark.filterwarnings("ignore:cc.attention is calling PyTorch")
def test_second_derivatives_come_from_pytorch(qkv):
    x = (qkv(1, 2, 20)[0] / 2).requires_grad_()

    def second(attention):
        (first,) = torch.autograd.grad(attention(x, x, x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.float().square().sum(), x)

    torch.testing.assert_close(second(cc.attention), second(reference), atol=0.03, rtol=0.02)
    with cc.strict(), pytest.raises(cc.CookbookError, match="second derivatives"):
        second(cc.attention)


@pytest.mark.usefixtures("each_family")
def test_a_repeated_training_step_gives_the_same_gradients_under_checkpointing(qkv):
    inputs = qkv(2, 3, 90, requires_grad=True)
    mask = torch.arange(90, device="cuda") < 70
    right = torch.autograd.grad(reference(*inputs, mask).sum(), inputs)
    checkpointed = partial(checkpoint, cc.attention, use_reentrant=False)
    for attention in (cc.attention, cc.attention, checkpointed):
        with cc.strict():
            ours = torch.autograd.grad(attention(*inputs, mask).sum(), inputs)
        torch.testing.assert_close(ours, right, atol=5e-3, rtol=5e-3)


@pytest.mark.usefixtures("each_family")
@pytest.mark.parametrize("ends_first", [False, True])
def test_checkpointing_repeats_a_choice_that_strict_made(qkv, ends_first):
    inputs = qkv(2, 3, 1, keys=5000, requires_grad=True)
    assert cc.explain_attention(*inputs).kernel == "torch"
    with cc.strict():
        out = checkpoint(cc.attention, *inputs, use_reentrant=False).sum()
    with nullcontext() if ends_first else cc.strict():
        ours = torch.autograd.grad(out, inputs)
    right = torch.autograd.grad(reference(*inputs).sum(), inputs)
    torch.testing.assert_close(ours, right, atol=5e-3, rtol=5e-3)


@pytest.mark.usefixtures("each_family")
def test_gradients_with_no_keys_are_zeros(qkv):
    q, k, v = qkv(2, 2, 3, keys=0, requires_grad=True)
    with cc.strict():
        cc.attention(q, k, v).sum().backward()
    assert torch.equal(q.grad, torch.zeros_like(q))
    assert k.grad.shape == k.shape


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.filterwarnings("ignore")
def test_vmap_goes_to_pytorch(qkv, device):
    inputs = qkv(2, 2, 16, device=device)
    out = torch.vmap(cc.attention)(*inputs)
    torch.testing.assert_close(out.double(), reference(*inputs), atol=3e-3, rtol=0)

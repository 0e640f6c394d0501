"""What `cc.add`, `cc.relu`, `cc.matmul` and `cc.transpose` have in common."""

import os
import subprocess
import sys

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.core.errors import UnsupportedError

# Each op's twin, and the shapes of its operands.
OPS = {
    "add": (torch.add, [(24, 40), (40,)]),
    "relu": (torch.relu, [(24, 40)]),
    "matmul": (torch.matmul, [(24, 40), (40, 16)]),
    "transpose": (lambda x: x.T.contiguous(), [(24, 40)]),
}
each_op = pytest.mark.parametrize("name", OPS)
each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def operands(name, device, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(s, device=device, dtype=dtype, requires_grad=True) for s in OPS[name][1]]


def registered(name):
    getattr(cc, name)  # importing an op registers it
    return getattr(torch.ops.cuda_cookbook, name).default


def derivatives(function, inputs):
    out = function(*inputs)
    first = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
    second = torch.autograd.grad(sum(gradient.sin().sum() for gradient in first), inputs)
    return out, first, second


@each_op
def test_cpu_tensors_get_pytorchs_result_unless_strict(name):
    inputs = operands(name, "cpu")
    assert torch.equal(getattr(cc, name)(*inputs), OPS[name][0](*inputs))
    with cc.strict(), pytest.raises(UnsupportedError, match="not on a CUDA GPU"):
        getattr(cc, name)(*inputs)


@each_op
def test_the_gradient_formulas_hold_to_second_order(name):
    inputs = operands(name, "cpu", torch.float64)
    expected = derivatives(OPS[name][0], inputs)
    torch.testing.assert_close(derivatives(registered(name), inputs), expected)


@each_op
@each_device
def test_opcheck_passes(name, device):
    outcomes = torch.library.opcheck(registered(name), tuple(operands(name, device)))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.gpu
@each_op
def test_a_gradient_of_stride_0_flows_through_our_kernels(name):
    inputs = operands(name, "cuda")
    with cc.strict():
        found = torch.autograd.grad(getattr(cc, name)(*inputs).sum(), inputs)
    torch.testing.assert_close(found, torch.autograd.grad(OPS[name][0](*inputs).sum(), inputs))


@each_device
def test_torch_compile_takes_them_in_one_graph(device):
    def layer(add, relu, matmul, transpose):
        return lambda x, weight, bias: transpose(relu(add(matmul(x, weight), bias)))

    inputs = [*operands("matmul", device), torch.randn(16, device=device, requires_grad=True)]
    ours = layer(cc.add, cc.relu, cc.matmul, cc.transpose)
    found = torch.compile(ours, fullgraph=True, backend="aot_eager")(*inputs)
    expected = layer(*(twin for twin, _ in OPS.values()))(*inputs)
    gradients = [torch.autograd.grad(out.sum(), inputs) for out in (found, expected)]
    torch.testing.assert_close(
        (found, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-4
    )


@pytest.mark.gpu
@each_op
def test_a_graph_captured_on_a_side_stream_replays_on_new_values(name):
    inputs = [tensor.detach() for tensor in operands(name, "cuda")]
    graph = torch.cuda.CUDAGraph()
    with cc.strict():
        getattr(cc, name)(*inputs)
        with torch.cuda.graph(graph):
            out = getattr(cc, name)(*inputs)
    inputs[0].neg_()
    graph.replay()
    torch.testing.assert_close(out, OPS[name][0](*inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
@each_op
def test_float64_falls_back_with_a_warning(name):
    inputs = operands(name, "cuda", torch.float64)
    with pytest.warns(UserWarning, match="float64"):
        assert torch.equal(getattr(cc, name)(*inputs), OPS[name][0](*inputs))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:cc.relu is calling PyTorch")
def test_function_transforms_give_pytorchs_result():
    x = torch.randn(5, 7, device="cuda")
    assert torch.equal(torch.func.vmap(cc.relu)(x), torch.relu(x))
    assert torch.equal(torch.func.jvp(cc.relu, (x,), (x,))[1], torch.relu(x))


@pytest.mark.gpu
def test_without_a_compiler_pytorch_runs_and_the_warning_says_why(tmp_path):
    code = "import torch, cuda_cookbook as cc; print(cc.relu(torch.ones(3).cuda()).sum().item())"
    # The flag asks for a build that no cache or precompiled wheel holds.
    bare = {**os.environ, "CUDA_HOME": str(tmp_path), "CUDAFLAGS": "-DNEVER_BUILT"}
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert done.stdout.strip() == "3.0"
    assert "nvcc was not found" in done.stderr

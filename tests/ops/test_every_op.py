"""What every op has in common: whatever PyTorch's tools can do with the twin, they can with it."""

import io
import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import scaled_dot_product_attention
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import cuda_cookbook as cc
from cuda_cookbook.core.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore")

# Each op's twin, the shapes of its operands, and their dtype on a GPU.
OPS = {
    "add": (torch.add, [(24, 40), (40,)], torch.float32),
    "relu": (torch.relu, [(24, 40)], torch.float32),
    "matmul": (torch.matmul, [(24, 40), (40, 16)], torch.float32),
    "transpose": (lambda x: x.T.contiguous(), [(24, 40)], torch.float32),
    "attention": (scaled_dot_product_attention, [(2, 2, 128, 64)] * 3, torch.float16),
}
NOT_OPS = {
    "Case",
    "CookbookError",
    "Recipe",
    "bench",
    "check",
    "explain_attention",
    "register_transformers",
    "strict",
}
each_op = pytest.mark.parametrize("name", OPS)
# Their registered op takes the twin's arguments.
each_simple_op = pytest.mark.parametrize("name", [name for name in OPS if name != "attention"])
each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.hopper])]
)


def operands(name, device, dtype=None):
    torch.manual_seed(0)
    _, shapes, on_gpu = OPS[name]
    dtype = dtype or (torch.float32 if device == "cpu" else on_gpu)
    return [torch.randn(s, device=device, dtype=dtype, requires_grad=True) for s in shapes]


def ours_only(device):
    return nullcontext() if device == "cpu" else cc.strict()


def as_module(name, op=None):
    """With a `forward` of the op's own arity, which some tracers need."""
    op = op or getattr(cc, name)

    class One(torch.nn.Module):
        def forward(self, a):
            return op(a)

    class Two(torch.nn.Module):
        def forward(self, a, b):
            return op(a, b)

    class Three(torch.nn.Module):
        def forward(self, a, b, c):
            return op(a, b, c)

    return (One, Two, Three)[len(OPS[name][1]) - 1]()


def step(function, inputs):
    out = function(*inputs)
    upstream = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
    return out, torch.autograd.grad(out, inputs, upstream)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=4e-3, rtol=4e-3)


def assert_trains_like_the_twin(name, function, inputs):
    assert_close(step(function, inputs), step(OPS[name][0], inputs))


def registered(name):
    getattr(cc, name)  # importing an op registers it
    return getattr(torch.ops.cuda_cookbook, name).default


def derivatives(function, inputs):
    out = function(*inputs)
    first = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
    second = torch.autograd.grad(sum(gradient.sin().sum() for gradient in first), inputs)
    return out, first, second


def test_the_table_holds_every_op():
    assert set(cc.__all__) - NOT_OPS == set(OPS)


@each_op
def test_cpu_tensors_get_pytorchs_result_unless_strict(name):
    inputs = operands(name, "cpu")
    assert torch.equal(getattr(cc, name)(*inputs), OPS[name][0](*inputs))
    with cc.strict(), pytest.raises(UnsupportedError, match="not on a CUDA GPU"):
        getattr(cc, name)(*inputs)


@each_simple_op
def test_the_gradient_formulas_hold_to_second_order(name):
    inputs = operands(name, "cpu", torch.float64)
    expected = derivatives(OPS[name][0], inputs)
    torch.testing.assert_close(derivatives(registered(name), inputs), expected)


@each_simple_op
@each_device
def test_opcheck_passes(name, device):
    outcomes = torch.library.opcheck(registered(name), tuple(operands(name, device)))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.gpu
@each_simple_op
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
    expected = layer(*(twin for twin, *_ in [*OPS.values()][:4]))(*inputs)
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
    assert_close(out, OPS[name][0](*inputs))


@pytest.mark.gpu
@each_op
def test_float64_falls_back_with_a_warning(name):
    inputs = operands(name, "cuda", torch.float64)
    with pytest.warns(UserWarning, match="float64"):
        assert torch.equal(getattr(cc, name)(*inputs), OPS[name][0](*inputs))


@each_op
@each_device
def test_function_transforms_give_pytorchs_result(name, device):
    inputs = [tensor.detach() for tensor in operands(name, device)]
    ours, twin = getattr(cc, name), OPS[name][0]
    ours(*inputs)
    stacked = [torch.stack([tensor, -tensor]) for tensor in inputs]
    assert_close(torch.func.vmap(ours)(*stacked), torch.func.vmap(twin)(*stacked))
    assert_close(*(torch.func.grad(lambda *x, f=f: f(*x).sum())(*inputs) for f in (ours, twin)))


@each_simple_op
@each_device
def test_forward_mode_gradients_are_pytorchs(name, device):
    first, *others = (tensor.detach() for tensor in operands(name, device))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(first, first.cos())
        outputs = [function(dual, *others) for function in (getattr(cc, name), OPS[name][0])]
        assert_close(*(forward_ad.unpack_dual(out).tangent for out in outputs))


@each_op
@each_device
def test_a_repeated_call_reads_its_own_tensors(name, device):
    inputs = operands(name, device)
    with ours_only(device):
        if len(inputs) == 3:
            step(getattr(cc, name), inputs[:1] * 3)
        for sign in (1, -1, 2):
            fresh = [(sign * tensor.detach()).clamp(-2, 2).requires_grad_() for tensor in inputs]
            assert_trains_like_the_twin(name, getattr(cc, name), fresh)
            with torch.no_grad():
                assert_close(getattr(cc, name)(*fresh), OPS[name][0](*fresh))


class Labelled(torch.Tensor):
    pass


@pytest.mark.gpu
@each_op
@pytest.mark.parametrize(
    "lazily",
    [
        torch._neg_view,
        lambda x: torch._efficientzerotensor(x.shape, dtype=x.dtype, device=x.device),
        lambda x: x.as_subclass(Labelled),
    ],
    ids=["negated", "zeros", "subclass"],
)
def test_a_tensor_that_is_more_than_its_memory_is_honoured_after_a_like_call(name, lazily):
    *others, last = (tensor.detach() for tensor in operands(name, "cuda"))
    with cc.strict():
        getattr(cc, name)(*others, last)
        found = getattr(cc, name)(*others, lazily(last))
    assert_close(found, OPS[name][0](*others, lazily(last).clone()))


@each_op
@each_device
@pytest.mark.parametrize("tool", ["jit.trace", "jit.script", "fx"])
def test_a_traced_module_trains(name, device, tool):
    inputs, module = operands(name, device), as_module(name)
    module(*inputs)
    examples = tuple(torch.zeros_like(tensor) for tensor in inputs)
    traced = {
        "jit.trace": lambda: torch.jit.trace(module, examples),
        "jit.script": lambda: torch.jit.script(module),
        "fx": lambda: torch.fx.symbolic_trace(module),
    }[tool]()
    assert_trains_like_the_twin(name, traced, inputs)


@pytest.mark.gpu
@pytest.mark.hopper
@each_op
@pytest.mark.parametrize("tool", ["jit.trace", "export", "make_fx", "pre-dispatch"])
def test_a_graph_made_inside_strict_holds_our_op(name, tool):
    inputs, module = operands(name, "cuda"), as_module(name)
    examples = tuple(tensor.detach() * 2 for tensor in inputs)
    with cc.strict():
        module(*examples)
        graph = {
            "jit.trace": lambda: torch.jit.trace(module, examples),
            "export": lambda: torch.export.export(module, examples).module(),
            "make_fx": lambda: make_fx(module)(*examples),
            "pre-dispatch": lambda: make_fx(module, pre_dispatch=True)(*examples),
        }[tool]()
    assert "cuda_cookbook" in str(graph.graph)
    assert_trains_like_the_twin(name, graph, inputs)


@each_op
@each_device
@pytest.mark.parametrize("decomposed", [False, True])
def test_a_module_exported_without_gradients_trains(name, device, decomposed):
    inputs = operands(name, device)
    with torch.no_grad():
        program = torch.export.export(as_module(name), tuple(x.detach() for x in inputs))
    if decomposed:
        program = program.run_decompositions({})
    with nullcontext() if decomposed else ours_only(device):
        assert_trains_like_the_twin(name, program.module(), inputs)


@each_op
@each_device
def test_an_export_with_a_dynamic_batch_takes_any_batch(name, device):
    first, *others = operands(name, device)
    if name == "attention":  # keys of a lower rank, as add's second operand has
        others = [tensor.detach()[0].requires_grad_() for tensor in others]
    batch = torch.export.Dim("batch", min=2, max=1000)
    larger = torch.cat([first, -first]).detach().requires_grad_()
    # On the CPU only the registered op reaches `allocate`.
    module = as_module(name, registered(name) if (name, device) == ("add", "cpu") else None)
    shapes = [{0: batch}, *[None] * len(others)]
    program = torch.export.export(module, (larger, *others), dynamic_shapes=shapes)
    assert_close(program.module()(first, *others), OPS[name][0](first, *others))


@each_device
@pytest.mark.parametrize("dynamo", [False, True])
def test_every_op_exports_to_onnx(device, dynamo):
    onnxruntime = pytest.importorskip("onnxruntime")
    inputs = [[tensor.detach() for tensor in operands(name, device)] for name in OPS]

    class Every(torch.nn.Module):
        def forward(self, *flat):
            given = iter(flat)
            return [getattr(cc, name)(*(next(given) for _ in OPS[name][1])) for name in OPS]

    flat, file = tuple(tensor for group in inputs for tensor in group), io.BytesIO()
    if dynamo:
        program = torch.onnx.export(Every().eval(), flat, dynamo=True, verbose=False)
        file.write(program.model_proto.SerializeToString())
    else:
        torch.onnx.export(Every(), flat, file, dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    feed = {slot.name: x.cpu().numpy() for slot, x in zip(session.get_inputs(), flat, strict=True)}
    expected = [OPS[name][0](*group).cpu() for name, group in zip(OPS, inputs, strict=True)]
    assert_close([*map(torch.from_numpy, session.run(None, feed))], expected)


@pytest.fixture(scope="module")
def one_rank():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    yield
    torch.distributed.destroy_process_group()


@each_op
@each_device
@pytest.mark.usefixtures("one_rank")
def test_a_distributed_tensor_goes_to_pytorch(name, device):
    from torch.distributed.tensor import DeviceMesh, DTensor, Replicate

    inputs, mesh = operands(name, device), DeviceMesh(device, [0])

    def distributed(*local):
        return getattr(cc, name)(
            *(DTensor.from_local(x, mesh, [Replicate()]) for x in local)
        ).to_local()

    assert_close(distributed(*inputs), OPS[name][0](*inputs))


def flops_of(function, inputs):
    with FlopCounterMode(display=False) as forward:
        out = function(*inputs)
    with FlopCounterMode(display=False) as backward:
        out.sum().backward()
    return forward.get_total_flops(), backward.get_total_flops()


@each_op
@each_device
def test_the_flop_counter_gives_the_twins_count(name, device):
    inputs = operands(name, device)
    with ours_only(device):
        step(getattr(cc, name), inputs)
        assert flops_of(getattr(cc, name), inputs) == flops_of(OPS[name][0], inputs)


@pytest.mark.gpu
def test_the_flop_counter_counts_an_op_that_is_first_used_inside_it():
    code = """
import torch, cuda_cookbook as cc
from torch.utils.flop_counter import FlopCounterMode
q = torch.ones(1, 2, 128, 64, dtype=torch.half, device="cuda")
with FlopCounterMode(display=False) as counter, cc.strict():
    cc.attention(q, q, q)
assert counter.get_total_flops() == 8_388_608
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def saving_nothing():
    return checkpoint.create_selective_checkpoint_contexts([])


@each_op
@each_device
@pytest.mark.parametrize(
    "options",
    [{"use_reentrant": False}, {"use_reentrant": False, "context_fn": saving_nothing}],
    ids=["plain", "selective"],
)
def test_checkpointing_gives_the_same_gradients(name, device, options):
    checkpointed = partial(checkpoint.checkpoint, getattr(cc, name), **options)
    with ours_only(device):
        assert_trains_like_the_twin(name, checkpointed, operands(name, device))


@each_op
@each_device
def test_compiled_training_is_the_twins(name, device):
    torch.compiler.reset()
    compiled = torch.compile(as_module(name), fullgraph=True, dynamic=True, backend="aot_eager")
    with ours_only(device):
        assert_trains_like_the_twin(name, compiled, operands(name, device))


@each_op
def test_meta_tensors_get_the_twins_shape(name):
    inputs = operands(name, "meta")
    assert getattr(cc, name)(*inputs).shape == OPS[name][0](*inputs).shape


@each_device
def test_the_twins_further_arguments_are_honoured(device):
    a, b = (torch.randn(8, 8, device=device) for _ in range(2))
    out = torch.empty_like(a)
    assert torch.equal(cc.add(a, b, alpha=2), torch.add(a, b, alpha=2))
    assert torch.equal(cc.add(a, 3), a + 3)
    assert torch.equal(cc.add(a, 4), a + 4)
    assert cc.add(a, b, out=out) is out
    assert torch.equal(out, a + b)
    assert cc.matmul(a, b, out=out) is out
    assert torch.equal(out, a @ b)
    assert cc.relu(out, inplace=True) is out
    assert torch.equal(out, (a @ b).relu())


@pytest.mark.gpu
def test_without_a_compiler_pytorch_runs_and_the_warning_says_why(tmp_path):
    code = "import torch, cuda_cookbook as cc; print(cc.relu(torch.ones(3).cuda()).sum().item())"
    # The flag asks for a build that no cache or precompiled wheel holds.
    bare = {**os.environ, "CUDA_HOME": str(tmp_path), "CUDAFLAGS": "-DNEVER_BUILT"}
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert done.stdout.strip() == "3.0"
    assert "nvcc was not found" in done.stderr

"""What every op has in common: whatever PyTorch's tools can do with the twin, they can with it."""

import io
import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import cuda_cookbook as cc
from cuda_cookbook.core.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore")


@dataclass
class Floats:
    shape: tuple
    scale: float = 1.0
    trained: bool = True

    def draw(self, device, dtype):
        values = self.scale * torch.randn(self.shape, device=device, dtype=dtype)
        return values.requires_grad_(self.trained)


@dataclass
class Integers:
    shape: tuple
    below: int

    def draw(self, device, dtype):
        return torch.randint(self.below, self.shape, device=device)


@dataclass
class Op:
    twin: object
    # In the call's order. `Floats` and `Integers` are the operands; the rest is passed as it is.
    # Operands that are as long as the first are taken to share its batch.
    arguments: list
    keywords: dict = field(default_factory=dict)
    on_gpu: torch.dtype = torch.float32
    # The kernel's registered op has this name, takes the twin's arguments, and runs on the CPU.
    is_simple: bool = False
    has_old_onnx: bool = True  # the exporter that goes through TorchScript knows the twin

    @property
    def operands(self):
        return [x for x in self.arguments if isinstance(x, Floats | Integers)]

    def call(self, function, *tensors):
        given = iter(tensors)
        filled = [next(given) if isinstance(x, Floats | Integers) else x for x in self.arguments]
        return function(*filled, **self.keywords)


def rotated(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat((-high, low), -1) * sin[:, None]


MATRIX, ROW = Floats((24, 40)), Floats((40,))
OPS = {
    "add": Op(torch.add, [MATRIX, ROW], is_simple=True),
    "relu": Op(torch.relu, [MATRIX], is_simple=True),
    "matmul": Op(torch.matmul, [MATRIX, Floats((40, 16))], is_simple=True),
    "transpose": Op(lambda x: x.T.contiguous(), [MATRIX], is_simple=True),
    "softmax": Op(torch.softmax, [MATRIX, -1, None], is_simple=True),
    "cross_entropy": Op(F.cross_entropy, [MATRIX, Integers((24,), 40)]),
    "linear_cross_entropy": Op(
        lambda x, weight, target: F.cross_entropy(F.linear(x, weight), target),
        [MATRIX, Floats((16, 40), 0.2), Integers((24,), 16)],
    ),
    "rms_norm": Op(F.rms_norm, [MATRIX, [40], ROW], has_old_onnx=False),
    "add_rms_norm": Op(
        lambda x, residual, *rest: (F.rms_norm(x + residual, *rest), x + residual),
        [MATRIX, MATRIX, [40], ROW],
        has_old_onnx=False,
    ),
    "layer_norm": Op(F.layer_norm, [MATRIX, [40], ROW, ROW]),
    "swiglu": Op(lambda gate, up: F.silu(gate) * up, [MATRIX, MATRIX], is_simple=True),
    "geglu": Op(
        lambda gate, up, how: F.gelu(gate, approximate=how) * up,
        [MATRIX, MATRIX, "tanh"],
        is_simple=True,
    ),
    "linear_swiglu": Op(
        lambda x, gate, up: F.silu(F.linear(x, gate)) * F.linear(x, up),
        [MATRIX, *[Floats((16, 40), scale=0.05)] * 2],
        on_gpu=torch.float16,
    ),
    "rope": Op(
        lambda q, k, cos, sin: (rotated(q, cos, sin), rotated(k, cos, sin)),
        [Floats((2, 4, 6, 16)), Floats((2, 3, 6, 16)), *[Floats((2, 6, 16), trained=False)] * 2],
    ),
    "attention": Op(
        F.scaled_dot_product_attention, [Floats((2, 2, 128, 64))] * 3, on_gpu=torch.float16
    ),
}
NOT_OPS = {
    "Case",
    "CookbookError",
    "Recipe",
    "accelerate",
    "bench",
    "check",
    "explain_attention",
    "register_transformers",
    "strict",
}
ON_HOPPER = [pytest.mark.gpu, pytest.mark.hopper]
SIMPLE = [name for name in OPS if OPS[name].is_simple]
each_op = pytest.mark.parametrize("name", OPS)
each_simple_op = pytest.mark.parametrize("name", SIMPLE)
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_HOPPER)])
# For a tool that is slow to start. On the CPU it gets all ops at once, side by side in one module.
each_group = pytest.mark.parametrize(
    ("names", "device"),
    [
        pytest.param([*OPS], "cpu", id="cpu"),
        *(pytest.param([name], "cuda", id=f"cuda-{name}", marks=ON_HOPPER) for name in OPS),
    ],
)


def operands(name, device, dtype=None):
    torch.manual_seed(0)
    dtype = dtype or (torch.float32 if device == "cpu" else OPS[name].on_gpu)
    return [operand.draw(device, dtype) for operand in OPS[name].operands]


def operands_of_all(names, device):
    return [tensor for name in names for tensor in operands(name, device)]


def detached(tensors):
    return [tensor.detach() for tensor in tensors]


def trained(tensors):
    return [tensor for tensor in tensors if tensor.requires_grad]


def changed(tensor, factor=-1):
    """A new leaf with other values, which are still valid."""
    values = tensor.detach()
    values = (factor * values).clamp(-2, 2) if values.is_floating_point() else values.roll(factor)
    return values.requires_grad_(tensor.requires_grad)


def ours(name):
    """The op as a function of its operands alone."""
    return partial(OPS[name].call, getattr(cc, name))


def twin(name):
    return partial(OPS[name].call, OPS[name].twin)


def twins(names):
    def call(*inputs):
        given = iter(inputs)
        return {name: twin(name)(*islice(given, len(OPS[name].operands))) for name in names}

    return call


def ours_only(device):
    return nullcontext() if device == "cpu" else cc.strict()


def as_module(names, **replacements):
    """Returns each op's results, in order. Its `forward` has source code and a parameter for each
    operand, which some tracers need."""
    graph = torch.fx.Graph()
    slots = {
        name: [graph.placeholder(f"{name}_{at}") for at in range(len(OPS[name].operands))]
        for name in names
    }

    def node(name, *arguments, **keywords):
        return graph.call_function(replacements.get(name, getattr(cc, name)), arguments, keywords)

    graph.output(tuple(OPS[name].call(partial(node, name), *slots[name]) for name in names))
    return torch.fx.GraphModule(torch.nn.Module(), graph)


def total(results):
    return sum(out.sum() for out in tree_leaves(results))


def step(function, inputs):
    outs = tree_leaves(function(*inputs))
    upstream = [torch.linspace(-1, 1, out.numel()).view(out.shape).to(out) for out in outs]
    return outs, torch.autograd.grad(outs, trained(inputs), upstream)


def assert_close(found, expected):
    torch.testing.assert_close(tree_leaves(found), tree_leaves(expected), atol=4e-3, rtol=4e-3)


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def assert_trains_like_the_twins(names, function, inputs):
    assert_close(step(function, inputs), step(twins(names), inputs))


def registered(name):
    getattr(cc, name)  # importing an op registers it
    return getattr(torch.ops.cuda_cookbook, name).default


def derivatives(function, inputs):
    outs, leaves = tree_leaves(function(*inputs)), trained(inputs)
    first = torch.autograd.grad(total([out.square() for out in outs]), leaves, create_graph=True)
    second = torch.autograd.grad(total([gradient.sin() for gradient in first]), leaves)
    return outs, first, second


class KernelCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "cuda_cookbook":
            self.calls.append((op, arguments, keywords))
        return op(*arguments, **keywords or {})


def test_the_table_holds_every_op():
    assert set(cc.__all__) - NOT_OPS == set(OPS)


@each_op
def test_cpu_tensors_get_pytorchs_result_unless_strict(name):
    inputs = operands(name, "cpu")
    assert_equal(ours(name)(*inputs), twin(name)(*inputs))
    with cc.strict(), pytest.raises(UnsupportedError, match="not on a CUDA GPU"):
        ours(name)(*inputs)


@each_simple_op
def test_the_gradient_formulas_hold_to_second_order(name):
    inputs = operands(name, "cpu", torch.float64)
    found = derivatives(partial(OPS[name].call, registered(name)), inputs)
    torch.testing.assert_close(found, derivatives(twin(name), inputs))


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("name", [name for name in OPS if name != "attention"])
def test_second_derivatives_are_pytorchs(name):
    inputs = operands(name, "cuda")
    found, expected = (tree_leaves(derivatives(f, inputs)) for f in (ours(name), twin(name)))
    for mine, theirs in zip(found, expected, strict=True):
        assert (mine - theirs).norm() <= 1e-2 * theirs.norm()


@each_simple_op
def test_opcheck_passes_on_the_cpu(name):
    # The compiler's own check is slow, and the one on a GPU makes it.
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    arguments = OPS[name].call(lambda *given: given, *operands(name, "cpu"))
    outcomes = torch.library.opcheck(registered(name), arguments, test_utils=checks)
    assert set(outcomes.values()) == {"SUCCESS"}


def test_what_is_ours_on_the_cpu_too_trains_with_symbolic_sizes():
    names = [*SIMPLE, "attention"]  # whose fallback is more than its twin
    module = as_module(names, **{name: registered(name) for name in SIMPLE})
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_trains_like_the_twins(names, compiled, operands_of_all(names, "cpu"))


@pytest.mark.gpu
@pytest.mark.hopper
@each_op
def test_opcheck_passes_on_each_kernel_that_a_call_runs(name):
    inputs = operands(name, "cuda")
    with cc.strict(), KernelCalls() as seen:
        ours(name)(*inputs)
    assert seen.calls
    for op, arguments, keywords in seen.calls:
        assert set(torch.library.opcheck(op, arguments, keywords).values()) == {"SUCCESS"}


@pytest.mark.gpu
@pytest.mark.hopper
@each_op
def test_a_gradient_of_stride_0_flows_through_our_kernels(name):
    inputs = operands(name, "cuda")
    with cc.strict():
        found = torch.autograd.grad(total(ours(name)(*inputs)), trained(inputs))
    expected = torch.autograd.grad(total(twin(name)(*inputs)), trained(inputs))
    (torch.testing.assert_close if name in SIMPLE else assert_close)(found, expected)


@each_device
def test_torch_compile_takes_them_in_one_graph(device):
    def layer(add, relu, matmul, transpose):
        return lambda x, weight, bias: transpose(relu(add(matmul(x, weight), bias)))

    inputs = [*operands("matmul", device), torch.randn(16, device=device, requires_grad=True)]
    chained = layer(cc.add, cc.relu, cc.matmul, cc.transpose)
    found = torch.compile(chained, fullgraph=True, backend="aot_eager")(*inputs)
    expected = layer(*map(twin, ("add", "relu", "matmul", "transpose")))(*inputs)
    gradients = [torch.autograd.grad(out.sum(), inputs) for out in (found, expected)]
    torch.testing.assert_close(
        (found, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-4
    )


@pytest.mark.gpu
@each_op
def test_a_graph_captured_on_a_side_stream_replays_on_new_values(name):
    inputs = detached(operands(name, "cuda"))
    graph = torch.cuda.CUDAGraph()
    with cc.strict():
        ours(name)(*inputs)
        with torch.cuda.graph(graph):
            out = ours(name)(*inputs)
    inputs[0].neg_()
    graph.replay()
    assert_close(out, twin(name)(*inputs))


@pytest.mark.gpu
@each_op
def test_float64_falls_back_with_a_warning(name):
    inputs = operands(name, "cuda", torch.float64)
    with pytest.warns(UserWarning, match="float64"):
        assert_equal(ours(name)(*inputs), twin(name)(*inputs))


@each_op
@each_device
def test_function_transforms_give_pytorchs_result(name, device):
    inputs, both = detached(operands(name, device)), (ours(name), twin(name))
    ours(name)(*inputs)
    stacked = [torch.stack([tensor, changed(tensor)]) for tensor in inputs]
    assert_close(*(torch.func.vmap(f)(*stacked) for f in both))
    assert_close(*(torch.func.grad(lambda *x, f=f: total(f(*x)))(*inputs) for f in both))


@pytest.mark.parametrize("name", [name for name in OPS if name != "attention"])  # SDPA has none
@each_device
def test_forward_mode_gradients_are_pytorchs(name, device):
    first, *others = detached(operands(name, device))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(first, first.cos())
        outputs = [tree_leaves(f(dual, *others))[0] for f in (ours(name), twin(name))]
        assert_close(*(forward_ad.unpack_dual(out).tangent for out in outputs))


@each_op
@each_device
def test_a_repeated_call_reads_its_own_tensors(name, device):
    inputs = operands(name, device)
    with ours_only(device):
        if len({(tensor.shape, tensor.dtype) for tensor in inputs}) == 1:
            step(ours(name), inputs[:1] * len(inputs))
        for factor in (1, -1, 2):
            fresh = [changed(tensor, factor) for tensor in inputs]
            assert_trains_like_the_twins([name], ours(name), fresh)
            with torch.no_grad():
                assert_close(ours(name)(*fresh), twin(name)(*fresh))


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
    inputs = detached(operands(name, "cuda"))
    at = max(at for at, tensor in enumerate(inputs) if tensor.is_floating_point())
    before, lazy, after = inputs[:at], lazily(inputs[at]), inputs[at + 1 :]
    with cc.strict():
        ours(name)(*inputs)
        found = ours(name)(*before, lazy, *after)
    assert_close(found, twin(name)(*before, lazy.clone(), *after))


@each_op
@each_device
@pytest.mark.parametrize("tool", ["jit.trace", "jit.script", "fx"])
def test_a_traced_module_trains(name, device, tool):
    inputs, module = operands(name, device), as_module([name])
    module(*inputs)
    examples = tuple(torch.zeros_like(tensor) for tensor in inputs)
    traced = {
        "jit.trace": lambda: torch.jit.trace(module, examples),
        "jit.script": lambda: torch.jit.script(module),
        "fx": lambda: torch.fx.symbolic_trace(module),
    }[tool]()
    assert_trains_like_the_twins([name], traced, inputs)


@pytest.mark.gpu
@pytest.mark.hopper
@each_op
@pytest.mark.parametrize("tool", ["jit.trace", "export", "make_fx", "pre-dispatch"])
def test_a_graph_made_inside_strict_holds_our_op(name, tool):
    inputs, module = operands(name, "cuda"), as_module([name])
    examples = tuple(map(changed, detached(inputs)))
    with cc.strict():
        module(*examples)
        graph = {
            "jit.trace": lambda: torch.jit.trace(module, examples),
            "export": lambda: torch.export.export(module, examples).module(),
            "make_fx": lambda: make_fx(module)(*examples),
            "pre-dispatch": lambda: make_fx(module, pre_dispatch=True)(*examples),
        }[tool]()
    assert "cuda_cookbook" in str(graph.graph)
    assert_trains_like_the_twins([name], graph, inputs)


@each_group
def test_a_module_exported_without_gradients_trains(names, device):
    inputs = operands_of_all(names, device)
    with torch.no_grad():
        program = torch.export.export(as_module(names), tuple(detached(inputs)))
    with ours_only(device):
        assert_trains_like_the_twins(names, program.module(), inputs)
    assert_trains_like_the_twins(names, program.run_decompositions({}).module(), inputs)


@each_group
def test_an_export_with_a_dynamic_batch_takes_any_batch(names, device):
    inputs, larger, shapes = [], [], []
    for name in names:
        first, *others = operands(name, device)
        if name == "attention":  # keys of a lower rank, as add's second operand has
            others = [tensor.detach()[0].requires_grad_() for tensor in others]
        batch = torch.export.Dim(f"{name}_batch", min=2, max=1000)
        for at, x in enumerate([first, *others]):
            is_batched = len(x) == len(first) and not (at and name == "attention")
            inputs.append(x)
            larger.append(changed(torch.cat([x, x])) if is_batched else x)
            shapes.append({0: batch} if is_batched else None)
    # On the CPU only the registered op reaches `allocate`.
    module = as_module(names, **{"add": registered("add")} if device == "cpu" else {})
    program = torch.export.export(module, tuple(larger), dynamic_shapes=shapes)
    assert_close(program.module()(*inputs), twins(names)(*inputs))


@each_device
@pytest.mark.parametrize("dynamo", [False, True])
def test_every_op_exports_to_onnx(device, dynamo):
    onnxruntime = pytest.importorskip("onnxruntime")
    names = [name for name in OPS if dynamo or OPS[name].has_old_onnx]
    if device == "cuda":  # there F.rms_norm becomes _fused_rms_norm, which ONNX does not know
        names = [name for name in names if not name.endswith("rms_norm")]
    flat, file = tuple(detached(operands_of_all(names, device))), io.BytesIO()
    if dynamo:
        program = torch.onnx.export(as_module(names).eval(), flat, dynamo=True, verbose=False)
        file.write(program.model_proto.SerializeToString())
    else:
        torch.onnx.export(as_module(names), flat, file, dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    feed = {slot.name: x.cpu().numpy() for slot, x in zip(session.get_inputs(), flat, strict=True)}
    expected = [out.cpu() for out in tree_leaves(twins(names)(*flat))]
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

    found = ours(name)(*(DTensor.from_local(x, mesh, [Replicate()]) for x in inputs))
    assert_close([out.to_local() for out in tree_leaves(found)], twin(name)(*inputs))


def flops_of(function, inputs):
    with FlopCounterMode(display=False) as forward:
        out = function(*inputs)
    with FlopCounterMode(display=False) as backward:
        total(out).backward()
    return forward.get_total_flops(), backward.get_total_flops()


@each_op
@each_device
def test_the_flop_counter_gives_the_twins_count(name, device):
    inputs = operands(name, device)
    with ours_only(device):
        step(ours(name), inputs)
        assert flops_of(ours(name), inputs) == flops_of(twin(name), inputs)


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
    checkpointed = partial(checkpoint.checkpoint, ours(name), **options)
    with ours_only(device):
        assert_trains_like_the_twins([name], checkpointed, operands(name, device))


@each_group
def test_compiled_training_is_the_twins(names, device):
    torch.compiler.reset()
    # On the CPU, symbolic sizes would only slow the tracing of PyTorch's own ops.
    options = {"fullgraph": True, "dynamic": device == "cuda", "backend": "aot_eager"}
    compiled = torch.compile(as_module(names), **options)
    with ours_only(device):
        assert_trains_like_the_twins(names, compiled, operands_of_all(names, device))


@each_op
def test_meta_tensors_get_the_twins_shape(name):
    inputs = operands(name, "meta")
    found, expected = (tree_leaves(f(*inputs)) for f in (ours(name), twin(name)))
    assert [out.shape for out in found] == [out.shape for out in expected]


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

"""`cc.rms_norm`, `cc.add_rms_norm` and `cc.layer_norm`, which share their kernels."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F

import cuda_cookbook as cc
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.judge import expect, judge
from cuda_cookbook.ops.layer_norm import pytorch as layer_norm_formulas
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.ops.rms_norm import launches
from cuda_cookbook.ops.rms_norm import pytorch as rms_norm_formulas

pytestmark = pytest.mark.filterwarnings("ignore")

EPS = 1e-5
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
RECIPES = {name: built_in_recipe(name) for name in ("rms-norm", "layer-norm")}
RUNGS = {
    f"{r.name}:{variant.name}": (r, variant) for r in RECIPES.values() for variant in r.variants
}


def add_then_norm(x, residual, *rest):
    total = x + residual
    return F.rms_norm(total, *rest), total


# Each op's twin, and how many inputs and parameters it takes.
NORMS = {
    "rms_norm": (F.rms_norm, 1, 1),
    "add_rms_norm": (add_then_norm, 2, 1),
    "layer_norm": (F.layer_norm, 1, 2),
}
each_norm = pytest.mark.parametrize("name", NORMS)
each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def draw(name, shape, dtype=torch.bfloat16, weight_dtype=None, axes=1, device="cuda"):
    _, inputs, parameters = NORMS[name]
    leaf = partial(torch.randn, device=device, requires_grad=True)
    return (
        [leaf(shape, dtype=dtype) for _ in range(inputs)],
        [leaf(shape[-axes:], dtype=weight_dtype or dtype) for _ in range(parameters)],
    )


def forward(function, inputs, parameters, axes=1):
    results = function(*inputs, inputs[0].shape[-axes:], *parameters, EPS)
    return results if isinstance(results, tuple) else (results,)


def trained(inputs, parameters):
    return [x for x in (*inputs, *parameters) if x is not None and x.requires_grad]


def step(function, inputs, parameters, upstream, axes=1):
    outputs = forward(function, inputs, parameters, axes)
    upstream = [gradient.to(out.dtype) for gradient, out in zip(upstream, outputs, strict=True)]
    return (*outputs, *torch.autograd.grad(outputs, trained(inputs, parameters), upstream))


def in_float64(tensors):
    return [
        x if x is None else x.detach().double().requires_grad_(x.requires_grad) for x in tensors
    ]


def assert_near(found, exact, dtype=None):
    """Within two roundings of the largest element; a long fp32 sum may take a few more."""
    assert found.shape == exact.shape
    if exact.numel():
        share = max(2 * torch.finfo(dtype or found.dtype).eps, 2e-6)
        error = (found.double() - exact).abs().max() / exact.abs().max().clamp(min=1e-30)
        assert error <= share, f"{list(found.shape)}: {error:.2g}"


def assert_trains_right(name, inputs, parameters, axes=1, upstream=None):
    shape, dtype = inputs[0].shape, inputs[0].dtype
    upstream = upstream or [torch.randn(shape, dtype=dtype, device="cuda") for _ in inputs]
    with cc.strict():
        found = step(getattr(cc, name), inputs, parameters, upstream, axes)
    exact = step(NORMS[name][0], in_float64(inputs), in_float64(parameters), upstream, axes)
    due = [dtype] * len(inputs) + [x.dtype for x in trained(inputs, parameters)]
    assert [result.dtype for result in found] == due
    for result, right in zip(found, exact, strict=True):
        # All that follows a rounded sum has its error.
        coarsest = max(dtype, result.dtype, key=lambda t: torch.finfo(t).eps)
        assert_near(result, right, coarsest if name == "add_rms_norm" else None)


def passes(recipe, case, implementation, device):
    arguments = draw_arguments(recipe, case, 0, device)
    expected = expect(recipe, case, arguments, load_params())
    return judge(expected, implementation(*arguments.args, **arguments.kwargs))


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_pytorch_passes_the_recipes_own_check(recipe):
    for case in recipe.cases:
        # On the CPU, PyTorch sums LayerNorm's parameter gradients in 16 bits.
        if "cpu" in case.tags and not (recipe.name == "layer-norm" and case["train"]):
            check = passes(recipe, case, recipe.baselines[0].run, "cpu")
            assert check.passed, f"{case.name}: {check.failure}"


@each_norm
def test_the_formulas_are_autograds(name):
    inputs, parameters = draw(name, (3, 5, 16), torch.float64, device="cpu")
    upstream = [torch.randn_like(x) for x in inputs]
    exact = step(NORMS[name][0], inputs, parameters, upstream)
    if name == "layer_norm":
        options = (EPS, torch.float64, torch.float64)
        found = layer_norm_formulas.gradients(*upstream, *inputs, parameters[0], *options)
        torch.testing.assert_close(
            RECIPES["layer-norm"].reference(*inputs, *parameters, *upstream), exact
        )
    else:
        given = (upstream[0], sum(inputs), *parameters, [*upstream, None][1])
        found = rms_norm_formulas.gradients(*given, EPS, 0.0, torch.float64)
    torch.testing.assert_close(found, exact[-len(found) :])


@each_norm
@pytest.mark.parametrize(
    ("normalized_shape", "weight_shape", "eps", "message"),
    [
        ((4,), (4,), EPS, "does not end in normalized_shape"),
        ((2, 3, 8), (2, 3, 8), EPS, "does not end in normalized_shape"),
        ((8,), (1, 8), EPS, "weight's shape"),
        ((), (8,), EPS, "at least one size"),
        (8, (8,), EPS, "must be a sequence"),
        ((8,), (8,), "1e-5", "eps must be a number"),
    ],
)
def test_a_bad_argument_is_named(name, normalized_shape, weight_shape, eps, message):
    inputs, _ = draw(name, (3, 8), device="cpu")
    with pytest.raises(cc.CookbookError, match=message):
        getattr(cc, name)(*inputs, normalized_shape, torch.ones(weight_shape), eps=eps)


def test_an_offset_without_a_weight_is_refused():
    with pytest.raises(cc.CookbookError, match="needs a weight"):
        cc.rms_norm(torch.ones(2, 8), [8], weight_offset=1.0)


def test_a_residual_that_cannot_be_added_is_refused():
    with pytest.raises(cc.CookbookError, match="cannot add shapes"):
        cc.add_rms_norm(torch.ones(2, 8), torch.ones(3, 8), [8])


@each_device
def test_the_offset_is_added_in_fp32(device):
    x = torch.randn(64, 256, device=device)
    weight = torch.full((256,), 2.0**-10, dtype=torch.bfloat16, device=device)  # 1 + this is 1
    due = F.rms_norm(x, [256]) * (1 + 2.0**-10)
    torch.testing.assert_close(cc.rms_norm(x, [256], weight, weight_offset=1), due)
    torch.testing.assert_close(cc.add_rms_norm(x, x * 0, [256], weight, weight_offset=1)[0], due)


@pytest.mark.gpu
@pytest.mark.parametrize("rung", RUNGS)
def test_every_rung_is_right_on_the_edge_cases(rung):
    recipe, variant = RUNGS[rung]
    capability = torch.cuda.get_device_capability()
    for case in recipe.cases:
        if "edge" in case.tags and recipe.kernels.units(variant, case, capability):
            check = passes(recipe, case, recipe.kernels.bind(variant), "cuda:0")
            assert check.passed, f"{case.name}: {check.failure}"


# On both sides of each change of kernel or of team.
WIDTHS = (5, 8, 64, 100, 128, 129, 161, 223, 225, 319, 321, 520, 768, 1031, 1033, 1201, 4096, 5120)
WIDTHS += (8192, 8200, 16384, 16392, 50257, 262_144)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [*DTYPES, "mixed", "no weight"])
def test_many_long_ragged_rows_read_this_calls_parameters(kind):
    dtypes = DTYPES.get(kind, torch.bfloat16), torch.float32 if kind == "mixed" else None
    for width in (
        16401,
        50257,
        50257,
        50257,
        100_001,
        131071,
    ):  # the third call of a kind is replayed
        inputs, (weight, bias) = draw("layer_norm", (131, width), *dtypes)
        parameters = [None if kind == "no weight" else weight, bias]
        with cc.strict():
            (found,) = forward(cc.layer_norm, inputs, parameters)
        assert_near(found, *forward(F.layer_norm, in_float64(inputs), in_float64(parameters)))


@pytest.mark.gpu
@each_norm
@pytest.mark.parametrize("kind", [*DTYPES, "mixed", "portable"])
def test_rows_of_any_width_train_right(name, kind, monkeypatch):
    if kind == "portable":
        monkeypatch.setenv("COOKBOOK_PORTABLE", "1")
    dtype, weight_dtype = (
        DTYPES.get(kind, torch.bfloat16),
        torch.float32 if kind == "mixed" else None,
    )
    for width in WIDTHS:
        for rows in (3, (1 << 23) // width + 1):  # enough for each team to go round its ring
            assert_trains_right(name, *draw(name, (rows, width), dtype, weight_dtype))


@pytest.mark.gpu
@each_norm
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, 2:6],
        lambda x: x.transpose(1, 2),
        lambda x: x[:, 1:, ::2, :64].transpose(0, 2),
        lambda x: x[..., 1:100],
        lambda x: x[:, :1].expand(x.shape),
    ],
    ids=["some-heads", "transposed", "three-strides", "unaligned", "broadcast"],
)
def test_strided_rows_are_read_where_they_lie(name, view):
    inputs = [view(x.detach()).requires_grad_() for x in draw(name, (3, 50, 8, 128))[0]]
    _, parameters = draw(name, inputs[0].shape)
    upstream = [view(torch.randn(3, 50, 8, 128, device="cuda").bfloat16()) for _ in inputs]
    assert_trains_right(name, inputs, parameters, upstream=upstream)

    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    outputs = forward(getattr(cc, name), inputs, parameters)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] - before == len(outputs)


@pytest.mark.gpu
@each_norm
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((64,), 1), ((4, 6, 8, 10), 2), ((6, 8), 2), ((0, 64), 1), ((4, 0), 1), ((2,) * 9 + (8,), 1)],
    ids=["one-row", "two-axes", "all-axes", "no-rows", "no-columns", "ten-axes"],
)
def test_any_shape_trains_right(name, shape, axes):
    inputs, parameters = draw(name, shape, torch.float32, axes=axes)
    assert_trains_right(name, inputs, parameters, axes)
    columns_first = [x.detach().transpose(0, -1).contiguous().transpose(0, -1) for x in inputs]
    assert_trains_right(name, [x.requires_grad_() for x in columns_first], parameters, axes)


@pytest.mark.gpu
@each_norm
@pytest.mark.parametrize("width", [177, 768, 1031])
def test_a_parameter_may_be_absent_or_frozen(name, width):
    inputs, parameters = draw(name, (300, width))
    for _ in range(3):  # the third call is replayed
        for at, parameter in enumerate(parameters):
            for other in (None, parameter.detach()):
                assert_trains_right(name, inputs, [*parameters[:at], other, *parameters[at + 1 :]])
        assert_trains_right(name, inputs, [None] * len(parameters))


@pytest.mark.gpu
@each_norm
def test_both_passes_of_a_repeated_call_are_replayed(name, monkeypatch):
    inputs, parameters = draw(name, (4, 75, 768))
    for _ in range(2):
        assert_trains_right(name, inputs, parameters)
    monkeypatch.delattr(launches, "as_rows")  # which every launch that is worked out anew calls
    assert_trains_right(name, inputs, parameters)


@pytest.mark.gpu
def test_the_weight_and_the_bias_may_differ_in_dtype():
    inputs, (weight, bias) = draw("layer_norm", (300, 768))
    assert_trains_right("layer_norm", inputs, [weight, bias.detach().float().requires_grad_()])


@pytest.mark.gpu
@each_norm
def test_a_sum_of_a_bf16_output_gives_an_fp32_weight_its_gradient(name):
    inputs, parameters = draw(name, (1000, 896), weight_dtype=torch.float32)
    one = torch.ones((), dtype=torch.bfloat16, device="cuda").expand(1000, 896)
    assert_trains_right(name, inputs, parameters, upstream=[one] * len(inputs))


@pytest.mark.gpu
@each_norm
def test_squares_that_overflow_fp16_are_right(name):
    inputs, parameters = draw(name, (64, 4096), torch.float16)
    assert_trains_right(name, [(5000 * x.detach()).requires_grad_() for x in inputs], parameters)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [100, 1024, 16384, 131_072])
def test_a_mean_far_above_the_spread_costs_no_accuracy(width):
    (x,), parameters = draw("layer_norm", (40, width), torch.float32)
    assert_trains_right("layer_norm", [(x.detach() + 1e5).requires_grad_()], parameters)


@pytest.mark.gpu
@each_norm
def test_a_nan_stays_in_its_row(name):
    inputs, parameters = draw(name, (9, 100))
    inputs[0].detach()[4, 99] = torch.nan
    out = forward(getattr(cc, name), inputs, parameters)[0]
    assert out.isnan().sum(1).tolist() == [0] * 4 + [100] + [0] * 4


@pytest.mark.gpu
@each_norm
@pytest.mark.parametrize("shape", [(20_000, 128), (3000, 4096), (300, 20_001)], ids=str)
def test_gradients_have_the_same_bits_twice(name, shape):
    inputs, parameters = draw(name, shape, torch.float32)
    upstream = [torch.randn_like(x) for x in inputs]
    with cc.strict():
        first, *others = (step(getattr(cc, name), inputs, parameters, upstream) for _ in range(4))
    for other in others:
        assert all(map(torch.equal, first, other))


@pytest.mark.gpu
@pytest.mark.parametrize("used", [0, 1], ids=["norm", "sum"])
def test_either_result_may_go_unused(used):
    inputs, parameters = draw("add_rms_norm", (300, 768), torch.float32)
    upstream, leaves = torch.randn_like(inputs[0]), [*inputs, *parameters]
    with cc.strict():
        found, due = (
            torch.autograd.grad(
                forward(f, inputs, parameters)[used], leaves, upstream, allow_unused=True
            )
            for f in (cc.add_rms_norm, add_then_norm)
        )
    torch.testing.assert_close(found, due, atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
def test_a_residual_is_broadcast_and_promoted_as_in_an_addition():
    (x, _), parameters = draw("add_rms_norm", (5, 30, 768), weight_dtype=torch.float32)
    inputs = [x, torch.randn(30, 768, device="cuda", requires_grad=True)]
    upstream = [torch.randn(x.shape, device="cuda")] * 2
    with cc.strict():
        found, due = (
            step(f, inputs, parameters, upstream) for f in (cc.add_rms_norm, add_then_norm)
        )
    for result, right in zip(found, due, strict=True):
        assert result.dtype == right.dtype
        assert_near(result, right)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_default_eps_is_the_twins(dtype):
    x = 3e-4 * torch.randn(8, 256, device="cuda", dtype=DTYPES[dtype])
    with cc.strict():
        assert_near(cc.rms_norm(x, [256]), F.rms_norm(x, [256]))


@pytest.mark.gpu
@each_norm
@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_gives_the_twins_dtypes(name, dtype, compiled):
    inputs, parameters = draw(name, (30, 768), DTYPES[dtype], torch.float32)
    upstream = [torch.randn_like(x) for x in inputs]
    torch.compiler.reset()
    ours = getattr(cc, name)
    ours = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    with cc.strict(), torch.autocast("cuda", torch.bfloat16):
        found, due = (step(f, inputs, parameters, upstream) for f in (ours, NORMS[name][0]))
    for result, right in zip(found, due, strict=True):
        assert result.dtype == right.dtype
        assert_near(result, right)


@pytest.mark.gpu
@each_norm
def test_second_derivatives_come_from_pytorch(name):
    inputs, parameters = draw(name, (6, 64), torch.float32)
    leaves = trained(inputs, parameters)

    def second(function):
        loss = sum(out.sin().sum() for out in forward(function, inputs, parameters))
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), leaves)

    torch.testing.assert_close(
        second(getattr(cc, name)), second(NORMS[name][0]), atol=1e-3, rtol=1e-3
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_more_than_2_to_the_31_elements_are_right_to_the_last(name):
    rows, width, last = (1 << 19) + 8, 4096, slice(-16, None)
    if torch.cuda.mem_get_info()[0] < 4 * 2 * rows * width:
        pytest.skip("needs 16 GiB of free memory")
    (x,), parameters = draw(name, (rows, width))
    (upstream,), _ = draw(name, (1, width))
    with cc.strict():
        out, dx, *_ = step(getattr(cc, name), [x], parameters, [upstream.expand(x.shape)])
    exact = step(
        NORMS[name][0], in_float64([x[last]]), in_float64(parameters), [upstream.expand(16, -1)]
    )
    assert_near(out[last], exact[0])
    assert_near(dx[last], exact[1])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorchs_own_samples_agree(name, dtype):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    info = next(info for info in op_db if info.name == f"nn.functional.{name}")
    samples = [*info.sample_inputs("cuda", DTYPES[dtype], requires_grad=True)]
    assert samples
    for sample in samples + [sample.noncontiguous() for sample in samples]:
        given = (sample.input, *sample.args)
        leaves = [x for x in given if isinstance(x, torch.Tensor)]
        upstream = torch.randn_like(sample.input)
        with cc.strict():
            out = getattr(cc, name)(*given, **sample.kwargs)
            found = (out, *torch.autograd.grad(out, leaves, upstream))
        out = info.op(*given, **sample.kwargs)
        due = (out, *torch.autograd.grad(out, leaves, upstream))
        # Some rows have one element, whose gradient is rounding error over the root of eps.
        close = max(2 * torch.finfo(out.dtype).eps, 1e-4)
        torch.testing.assert_close(found, due, atol=10 * close, rtol=close)

"""`cuda_cookbook.flash` on our kernels, among PyTorch's other features."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import cuda_cookbook as cc
from cuda_cookbook import flash
from cuda_cookbook.ops.flash_attention.reference import reference
from cuda_cookbook.ops.flash_attention_backward.reference import reference as gradients
from cuda_cookbook.ops.flash_attention_backward.training import both_passes
from cuda_cookbook.runtime import fallback

pytestmark = pytest.mark.usefixtures("each_family")

WINDOW = {"seq": 700, "dim": 64, "kv_heads": 2, "left": 200, "causal": True}
PACKED = {"batch": 1, "seq": 1500, "dim": 64, "kv_heads": 2, "longest": 600, "causal": True}
EVERYTHING = {**PACKED, "dtype": "bf16", "cap": 5.0, "dropout": 0.2, "sinks": True, "lse": True}
each_kind = pytest.mark.parametrize("features", [WINDOW, PACKED], ids=["window", "packed"])

assert_same = partial(assert_close, atol=0, rtol=0)
assert_near = partial(assert_close, atol=6e-3, rtol=6e-3, check_dtype=False)


@pytest.fixture
def ours(public):
    def call(*tensors, **options):
        with cc.strict():
            return public(*tensors, **options)

    return call


@contextmanager
def forbidding_synchronisation():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def step(attend, tensors, options):
    return attend(*tensors[:3], **options), both_passes(attend, *tensors, **options)


def formulas(tensors, options):
    return reference(*tensors[:3], **options), gradients(*tensors, **options)


@each_kind
def test_repeated_calls_read_their_own_tensors(drawn, ours, features):
    tensors, options = drawn("cuda", **features)
    for _ in range(4):
        tensors = [torch.randn_like(tensor) for tensor in tensors]
        found = step(ours, tensors, options)
        assert found[0].is_contiguous()
        assert_near(found, formulas(tensors, options))


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_any_offsets_work_and_the_host_never_waits(drawn, ours, device, dtype):
    tensors, options = drawn("cuda", **PACKED)
    expected = formulas(tensors, options)
    spaced = options["cu_seqlens_q"].to(device, dtype).repeat_interleave(2)[::2]
    options |= {"cu_seqlens_q": spaced, "cu_seqlens_k": spaced.clone()}
    options["max_seqlen"] = spaced.diff().max()
    step(ours, tensors, options)
    with forbidding_synchronisation():
        found = step(ours, tensors, options)
    assert_near(found, expected)


@pytest.mark.parametrize("max_seqlen", [1, 10**6])
def test_max_seqlen_is_only_a_hint(drawn, ours, max_seqlen):
    tensors, options = drawn("cuda", **PACKED)
    options["max_seqlen"] = max_seqlen
    assert_near(step(ours, tensors, options), formulas(tensors, options))


@pytest.mark.parametrize(
    "values",
    [[0, 900, 300, 1500], [0, 300, 900, 1501], [-5, 300, 900, 1500], [0, 300, 900, 2**32 + 1500]],
    ids=["decreasing", "past-the-end", "negative", "wrapping"],
)
@pytest.mark.parametrize("name", ["cu_seqlens_q", "cu_seqlens_k"])
def test_nonsense_offsets_give_nan_from_the_gpu_and_an_error_from_the_host(
    drawn, ours, values, name
):
    tensors, options = drawn("cuda", **PACKED, lengths="300 600 600")
    out, _ = step(ours, tensors, options | {name: torch.tensor(values, device="cuda")})
    assert out.isnan().all()
    with pytest.raises(cc.CookbookError, match=name):
        ours(*tensors[:3], **options | {name: torch.tensor(values)})
    assert_near(step(ours, tensors, options), formulas(tensors, options))


def test_nan_in_another_document_changes_no_bit(drawn, ours):
    features = {**PACKED, "lengths": "100 50 333 1", "before": 3, "after": 5}
    results = []
    for poisoned in (False, True):
        tensors, options = drawn("cuda", **features, poisoned=poisoned)
        out, found = step(ours, tensors, options | {"deterministic": True})
        results.append([torch.cat([x[:103], x[153:]]) for x in (out, *found)])
    assert_same(*results)
    assert not any(x[:3].any() or x[-5:].any() for x in results[1])


@pytest.mark.parametrize(
    "features",
    [WINDOW | {"seq": 4000, "left": 2000}, PACKED | {"seq": 9000, "longest": 3000}, EVERYTHING],
    ids=["window", "packed", "everything"],
)
def test_deterministic_mode_gives_the_same_bits(drawn, ours, features):
    tensors, options = drawn("cuda", **features)

    def train():
        torch.manual_seed(1)
        return both_passes(ours, *tensors, **options, deterministic=True)

    first = train()
    for _ in range(5):
        assert_same(train(), first)


def test_a_captured_step_replays_on_other_documents(drawn, ours):
    tensors, options = drawn("cuda", **PACKED, lengths="300 600 600")
    step(ours, tensors, options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step(ours, tensors, options)
    for name in ("cu_seqlens_q", "cu_seqlens_k"):
        options[name].copy_(torch.tensor([0, 1, 1400, 1490]))
    graph.replay()
    assert_near(found, formulas(tensors, options))


def test_one_compiled_graph_trains_on_any_documents(drawn, public):
    torch.compiler.reset()
    compiled = torch.compile(public, fullgraph=True, dynamic=True, backend="aot_eager")
    for seq in (1500, 2111):
        tensors, options = drawn("cuda", **PACKED | {"seq": seq})
        with cc.strict(), torch._dynamo.config.patch(recompile_limit=1):
            assert_near(both_passes(compiled, *tensors, **options), gradients(*tensors, **options))


@pytest.mark.parametrize("tool", ["compile", "checkpoint"])
def test_every_feature_at_once_survives(drawn, public, tool):
    torch.compiler.reset()
    tensors, options = drawn("cuda", **EVERYTHING)
    wrapped = partial(checkpoint, public, use_reentrant=False)
    if tool == "compile":
        wrapped = torch.compile(public, fullgraph=True, backend="aot_eager")
    results = []
    for attend in (public, wrapped):
        torch.manual_seed(1)
        with cc.strict():
            results.append(both_passes(attend, *tensors, **options, deterministic=True))
    assert_same(*results)


@pytest.mark.parametrize("cap", [5.0, 50.0])
def test_under_a_cap_the_log_sum_exp_is_good_to_a_hundred_thousandth_of_it(drawn, ours, cap):
    tensors, options = drawn("cuda", **EVERYTHING | {"cap": cap, "scale": cap / 30, "after": 9})
    del options["grad_lse"]
    found, expected = (f(*tensors[:3], **options, return_lse=True)[1] for f in (ours, reference))
    assert_close(found.double(), expected, atol=1e-5 * cap, rtol=0)


def test_autocast_reaches_the_kernel_and_a_sink_gets_its_own_dtype_back(drawn, ours):
    (*heads, grad_out), options = drawn("cuda", **WINDOW, dtype="bf16", sinks=True)
    options["learnable_sink"] = options["learnable_sink"].bfloat16()
    options["deterministic"] = True
    expected = both_passes(ours, *heads, grad_out, **options)
    with torch.autocast("cuda", torch.bfloat16):
        found = both_passes(ours, *(x.float() for x in heads), grad_out, **options)
    assert [x.dtype for x in found] == [torch.float32] * 3 + [torch.bfloat16]
    assert_same(found, expected, check_dtype=False)


def test_a_sink_alone_gets_its_gradient(drawn, ours):
    (*heads, grad_out), options = drawn("cuda", **WINDOW, dtype="bf16", sinks=True)
    expected = gradients(*heads, grad_out, **options)[3]
    ours(
        *heads, **options | {"learnable_sink": (sink := options["learnable_sink"].requires_grad_())}
    ).backward(grad_out)
    assert_close(sink.grad.double(), expected, atol=0.05, rtol=0.02)


def test_a_stacked_projection_is_read_in_place_and_gets_one_gradient(drawn):
    tensors, options = drawn("cuda", **WINDOW | {"kv_heads": 4})
    qkv = torch.stack(tensors[:3], 2).requires_grad_()
    with cc.strict():
        out = flash.flash_attn_qkvpacked_func(qkv, causal=True, window_size=(200, -1))
        out.backward(tensors[3])
    assert_near((out, qkv.grad.unbind(2)), formulas(tensors, options))


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0)], ids=str)
def test_no_queries_or_no_keys_give_zeros(shape):
    q, k = (torch.ones(n, 2, 64).half().cuda().requires_grad_() for n in shape)
    cuts = (torch.tensor([0, n]) for n in shape)
    with cc.strict():
        out, lse = flash.flash_attn_varlen_func(q, k, k, *cuts, *shape, return_lse=True)
        out.sum().backward()
    assert_same((out, q.grad, k.grad), tuple(map(torch.zeros_like, (q, q, k))))
    assert lse.shape == (2, shape[0])
    assert lse.isneginf().all()


@each_kind
@pytest.mark.filterwarnings("ignore:cc.flash is calling PyTorch")
def test_pytorch_takes_over_and_can_be_captured(drawn, public, features):
    tensors, options = drawn("cuda", **features)
    tensors = [x.float() for x in tensors]
    with cc.strict(), pytest.raises(cc.CookbookError, match="has no kernel"):
        public(*tensors[:3], **options)
    assert_near(step(public, tensors, options), formulas(tensors, options))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = public(*tensors[:3], **options)
    graph.replay()
    assert_near(out, reference(*tensors[:3], **options))


def test_alibi_goes_to_pytorch_with_a_warning_that_names_it(monkeypatch):
    monkeypatch.setattr(fallback, "_warned", set())
    q = torch.randn(1, 9, 2, 64, dtype=torch.half, device="cuda")
    with pytest.warns(UserWarning, match="alibi_slopes"):
        out = flash.flash_attn_func(q, q, q, alibi_slopes=torch.full((2,), 100.0, device="cuda"))
    assert_same(out, q)


@pytest.mark.filterwarnings("ignore:cc.flash is calling PyTorch")
@each_kind
def test_second_derivatives_come_from_pytorch(drawn, public, features):
    (q, k, v, _), options = drawn("cuda", **features)

    def second(attend, x):
        out = attend(x.requires_grad_(), k.to(x.dtype), v.to(x.dtype), **options)
        (first,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.float().square().sum(), x)[0].double()

    expected = second(reference, q.double())
    assert (second(public, q) - expected).norm() < 0.02 * expected.norm()

"""What goes to PyTorch, why, and that the answer is still right."""

import subprocess
import sys
import warnings

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as sdpa

import cuda_cookbook as cc
from cuda_cookbook.ops.attention import routing
from cuda_cookbook.ops.attention.features import FeatureTensors, Options
from cuda_cookbook.ops.attention.pytorch import fallback_for
from cuda_cookbook.ops.attention.reference import reference
from cuda_cookbook.ops.attention_backward.pytorch import gradients
from cuda_cookbook.runtime import fallback
from cuda_cookbook.runtime.interception import intercepting

CPU = {"device": "cpu", "dtype": torch.float32}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def falling_back(q, k, v, attn_mask=None, is_causal=False, scale=None):
    given = (q, k, v, attn_mask, 0.0, is_causal, scale, False)
    return fallback_for("", *given)(*given)


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 0.3}, {"dropout_p": 0.5}])
def test_cpu_tensors_get_sdpas_own_result_and_gradients_in_silence(qkv, options):
    inputs = qkv(2, 4, 9, 16, keys=11, kv_heads=2, requires_grad=True, **CPU)
    results = []
    for function in (cc.attention, sdpa):
        torch.manual_seed(1)
        with warnings.catch_warnings(action="error"):
            out = function(*inputs, enable_gqa=True, **options)
        results.append((out, *torch.autograd.grad(out.square().sum(), inputs)))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_strict_raises_the_reason_that_explain_gives(qkv):
    inputs = qkv(1, 1, 4, **CPU)
    choice = cc.explain_attention(*inputs)
    assert choice.kernel == "torch"
    with cc.strict(), pytest.raises(cc.CookbookError, match=choice.reason):
        cc.attention(*inputs)
    assert cc.attention(*inputs).shape == (1, 1, 4, 64)


def test_a_mask_that_brings_its_own_attention_is_honoured(qkv):
    inputs = qkv(1, 2, 2, keys=5, **CPU)
    bias = causal_lower_right(2, 5)
    torch.testing.assert_close(cc.attention(*inputs, bias), sdpa(*inputs, bias))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "bias", [causal_lower_right(4, 9), causal_upper_left(4, 9)], ids=["lower", "upper"]
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_it_is_honoured_when_we_stand_in_for_sdpa(qkv, monkeypatch, device, bias, wrapped):
    inputs = qkv(1, 2, 4, keys=9, device=device)
    expected = sdpa(*inputs, bias)
    ours = (lambda *a, **k: cc.attention(*a, **k)) if wrapped else cc.attention
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", ours)
    torch.testing.assert_close(ours(*inputs, bias), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("shape", [(2, 4, 3, 0), (2, 4, 0, 5), (0, 4, 3, 5)])
def test_empty_inputs_give_zeros_on_the_cpu(qkv, shape):
    q, k, v = qkv(*shape[:3], keys=shape[3], kv_heads=2, **CPU)
    assert torch.equal(cc.attention(q, k, v, enable_gqa=True), torch.zeros_like(q))


def test_autocast_on_the_cpu_mixes_dtypes_as_sdpa_does(qkv):
    q, k, v = qkv(1, 2, 8, **CPU)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        torch.testing.assert_close(cc.attention(q, k.bfloat16(), v), sdpa(q, k.bfloat16(), v))


@pytest.mark.parametrize("twice", [False, True])
def test_recomputed_gradients_keep_apart_a_tensor_that_is_passed_twice(qkv, twice):
    x, _, v = qkv(1, 2, 6, 8, **CPU)
    q, k = x.clone().requires_grad_(), x.clone().requires_grad_()
    right = torch.autograd.grad(reference(q, k, v, is_causal=True, scale=0.3), (q, k), v)
    with torch.set_grad_enabled(twice):
        ours = gradients(v, None, q, q, v, None, FeatureTensors(), Options(0.3, True))
    torch.testing.assert_close(ours[:2], right)
    assert (ours[0].requires_grad, ours[2]) == (twice, None)


def _hard_options(name, device):
    rows = torch.rand(77, 77, device=device) < 0.7
    rows[3] = False
    lowest = torch.finfo(torch.bfloat16).min
    zeros = torch.zeros(77, 77, dtype=torch.bfloat16, device=device)
    return {
        "zero scale": {"scale": 0.0, "is_causal": True},
        "negative scale": {"scale": -0.125, "is_causal": True},
        "empty row": {"attn_mask": rows},
        "-inf row": {"attn_mask": zeros.masked_fill(~rows, -torch.inf)},
        "finfo.min row": {"attn_mask": zeros.masked_fill(~rows, lowest)},
        "float32 mask": {"attn_mask": torch.randn(77, 77, device=device)},
        "mask and causal": {"attn_mask": rows, "is_causal": True},
        "one axis": {"attn_mask": rows[0]},
    }[name]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name",
    [
        "zero scale",
        "negative scale",
        "empty row",
        "-inf row",
        "finfo.min row",
        "float32 mask",
        "mask and causal",
        "one axis",
    ],
)
def test_the_fallback_is_right_where_fused_backends_are_not(qkv, device, name):
    inputs = qkv(2, 2, 77, dtype=torch.bfloat16, device=device)
    options = _hard_options(name, device)
    out = falling_back(*inputs, **options)
    torch.testing.assert_close(out.double(), reference(*inputs, **options), atol=0.03, rtol=0)


def test_a_float32_mask_is_right_beside_float64_tensors(qkv):
    inputs = qkv(1, 2, 64, 16, device="cpu", dtype=torch.float64)
    mask = torch.randn(64, 64)
    torch.testing.assert_close(cc.attention(*inputs, mask), reference(*inputs, mask))


@pytest.mark.gpu
def test_the_fallback_is_right_on_a_misaligned_tensor(qkv):
    q, k, v = qkv(2, 2, 128)
    shifted = k.new_empty(k.numel() + 1)[1:].view_as(k).copy_(k)
    odd_rows = v.new_empty(2, 2, 128, 65)[..., :64].copy_(v)
    out = falling_back(q, shifted, odd_rows)
    torch.testing.assert_close(out.double(), reference(q, k, v), atol=2e-3, rtol=0)
    bias = q.new_empty(128 * 128 + 1).normal_()[1:].view(128, 128)
    out = falling_back(q, k, v, bias)
    torch.testing.assert_close(out.double(), reference(q, k, v, bias), atol=4e-3, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("drawn", "options", "cause"),
    [
        ({"dtype": torch.float32}, {}, "float32"),
        ({"dim": 264}, {}, "above 256"),
        ({"dim": 20}, {}, "multiple of 8"),
        ({"dim": 20}, {"dropout_p": 0.1}, "multiple of 8"),
    ],
)
def test_a_missing_feature_is_explained_and_warns_once(qkv, monkeypatch, drawn, options, cause):
    monkeypatch.setattr(fallback, "_warned", set())
    inputs = qkv(1, 2, 32, **drawn)
    choice = cc.explain_attention(*inputs, **options)
    assert (choice.kernel, cause in choice.reason) == ("torch", True)
    with pytest.warns(UserWarning, match=cause) as caught:
        cc.attention(*inputs, **options)
        cc.attention(*inputs, **options)
    assert [warning.filename for warning in caught if cause in str(warning.message)] == [__file__]


@pytest.mark.gpu
def test_other_cards_train_on_the_portable_kernel_but_lack_wide_heads(qkv, monkeypatch):
    monkeypatch.setenv("COOKBOOK_PORTABLE", "1")
    assert cc.explain_attention(*qkv(1, 2, 32, requires_grad=True)).kernel == "portable"
    choice = cc.explain_attention(*qkv(1, 2, 32, 256))
    assert (choice.kernel, "above 128" in choice.reason) == ("torch", True)


@pytest.mark.gpu
def test_few_rows_against_many_keys_go_to_pytorch_unless_strict(qkv):
    inputs = qkv(1, 4, 100, keys=8192)
    assert "is faster" in cc.explain_attention(*inputs).reason
    with cc.strict():
        assert cc.explain_attention(*inputs).kernel != "torch"


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:cc.attention is calling PyTorch")
@pytest.mark.parametrize(
    ("sizes", "drawn", "options", "backend"),
    [
        ((1, 4, 100), {"keys": 4096, "kv_heads": 2}, {"enable_gqa": True, "scale": -0.1}, "flash"),
        (
            (1, 4, 7),
            {"keys": 4096, "kv_heads": 2, "requires_grad": True},
            {"enable_gqa": True},
            "flash",
        ),
        ((1, 1, 4096), {}, {"is_causal": True}, "flash"),
        ((1024, 4, 13), {"requires_grad": True}, {"attn_mask": (13, 13)}, "efficient"),
        ((1024, 4, 16), {}, {"attn_mask": (1024, 1, 16, 16), "is_causal": True}, "efficient"),
        ((1024, 4, 5), {"keys": 9}, {"attn_mask": (5, 1)}, "efficient"),
    ],
)
def test_where_another_backend_than_the_default_is_faster_that_one_runs(
    qkv, sizes, drawn, options, backend
):
    inputs = qkv(*sizes, **drawn)
    if "attn_mask" in options:
        options = options | {"attn_mask": torch.rand(options["attn_mask"], device="cuda") < 0.6}
    assert backend in cc.explain_attention(*inputs, **options).reason
    ops = []
    with intercepting(lambda op, args, kwargs: ops.append(op) or op(*args, **kwargs)):
        out = cc.attention(*inputs, **options)
    assert backend in str(ops)
    right = reference(*inputs, **options)
    torch.testing.assert_close(out.double(), right, atol=4e-3, rtol=0)
    if out.requires_grad:
        ours, exact = (torch.autograd.grad(x.sum(), inputs) for x in (out, right))
        torch.testing.assert_close(ours, exact, atol=0.01, rtol=0.01)


@pytest.mark.parametrize("reason", [routing.FEW_ROWS, routing.TINY_SEQUENCES])
def test_a_backend_that_is_turned_off_after_a_like_call_does_not_run(qkv, reason):
    """Neither exists on the CPU, so reaching one raises."""
    mask = torch.randn(8, 8) if reason == routing.TINY_SEQUENCES else None
    inputs = qkv(2, 2, 8, **CPU)
    given = (*inputs, mask, 0.0, False, None, False)
    plan = fallback_for(reason, *given)
    with pytest.raises(NotImplementedError, match="CPU"):
        plan(*given)
    with sdpa_kernel(SDPBackend.MATH):
        assert torch.equal(plan(*given), sdpa(*inputs, mask))


def test_a_query_head_that_is_broadcast_stays_off_the_efficient_backend(qkv):
    given = (*qkv(2, 1, 8, kv_heads=4, **CPU), torch.randn(8, 8))
    options = (0.0, False, None, False)
    plan = fallback_for(routing.TINY_SEQUENCES, *given, *options)
    assert torch.equal(plan(*given, *options), sdpa(*given))


def test_a_causal_graph_whose_lengths_may_differ_stays_off_the_flash_backend(qkv):
    """The example's lengths are equal, where flash's bottom-right alignment is SDPA's too."""

    class Attend(torch.nn.Module):
        def forward(self, q, k, v):
            given = (q, k, v, None, 0.0, True, None, False)
            return fallback_for(routing.FEW_ROWS, *given)(*given)

    queries, keys = ({2: torch.export.Dim(name, max=9000)} for name in ("queries", "keys"))
    program = torch.export.export(
        Attend(), qkv(1, 2, 8, **CPU), dynamic_shapes=[queries, keys, keys]
    )
    inputs = qkv(1, 2, 4, keys=9, **CPU)
    torch.testing.assert_close(program.module()(*inputs), sdpa(*inputs, is_causal=True))


@pytest.mark.gpu
def test_a_build_that_fails_means_pytorch_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("COOKBOOK_CACHE", str(tmp_path))
    monkeypatch.setenv("CUDAFLAGS", "--no-such-flag")
    script = (
        "import torch, cuda_cookbook as cc\n"
        "q = torch.ones(1, 1, 8, 64, dtype=torch.half, device='cuda')\n"
        "assert torch.allclose(cc.attention(q, q, q), q)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "cannot be built or loaded" in result.stderr

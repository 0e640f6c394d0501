"""`cuda_cookbook.flash` on the CPU: its arguments, and what PyTorch computes for it."""

import inspect
import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import cuda_cookbook as cc
from cuda_cookbook import flash
from cuda_cookbook.ops.flash_attention import banded, pytorch
from cuda_cookbook.ops.flash_attention.op import FLASH
from cuda_cookbook.ops.flash_attention.reference import reference
from cuda_cookbook.ops.flash_attention_backward.reference import reference as gradients
from cuda_cookbook.ops.flash_attention_backward.training import both_passes

OPTIONS = "dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic"
OFFSETS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
SIGNATURES = {
    "flash_attn_func": f"q k v {OPTIONS} return_attn_probs",
    "flash_attn_qkvpacked_func": f"qkv {OPTIONS} return_attn_probs",
    "flash_attn_kvpacked_func": f"q kv {OPTIONS} return_attn_probs",
    "flash_attn_varlen_func": f"q k v {OFFSETS} {OPTIONS} return_attn_probs block_table",
    "flash_attn_varlen_qkvpacked_func": f"qkv cu_seqlens max_seqlen {OPTIONS} return_attn_probs",
    "flash_attn_varlen_kvpacked_func": f"q kv {OFFSETS} {OPTIONS} return_attn_probs",
}
RAGGED = {"lengths": "7 0 12 3 5", "key_lengths": "9 2 4 0 5", "before": 2, "after": 3}
FEATURES = [
    {},
    {"causal": True, "kv_heads": 2},
    {"causal": True, "keys": 9},
    {"keys": 40, "left": 3, "right": 6, "scale": -0.3},
    {"left": 0, "value_dim": 5, "dim": 3},
    {"cap": 0.7, "causal": True, "kv_heads": 1},
    {"sinks": True, "lse": True, "keys": 9, "causal": True},
    {"lse": True, "keys": 9, "causal": True},
    {**RAGGED},
    {**RAGGED, "causal": True, "left": 2, "kv_heads": 2, "cap": 2.0, "lse": True},
    {**RAGGED, "sinks": True, "lse": True},
    {"lengths": "4 5 6", "before": 1, "after": 2, "poisoned": True},
]


def offsets(*values, **where):
    return torch.tensor(values, **{"dtype": torch.int32, **where})


def assert_follows_the_formula(attend, tensors, options):
    forward = {name: x for name, x in options.items() if name != "grad_lse"}
    forward |= {"return_lse": True} if "grad_lse" in options else {}
    expected = reference(*tensors[:3], **forward), gradients(*tensors, **options)
    found = attend(*tensors[:3], **forward), both_passes(attend, *tensors, **options)
    assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_positional_parameters_are_those_of_flash_attn(name):
    parameters = inspect.signature(getattr(flash, name)).parameters.values()
    assert [p.name for p in parameters if p.kind != p.KEYWORD_ONLY] == SIGNATURES[name].split()


@pytest.mark.parametrize("features", FEATURES, ids=str)
def test_pytorch_follows_the_formula_in_chunks(drawn, public, features, monkeypatch):
    monkeypatch.setattr(banded, "_CHUNK_SCORES", 1)
    monkeypatch.setattr(banded, "_FEWEST_ROWS", 10)
    assert_follows_the_formula(public, *drawn(wide=True, **features))


@pytest.mark.parametrize("features", FEATURES[-4:], ids=str)
def test_so_it_does_where_the_host_cannot_read_the_offsets(drawn, public, features, monkeypatch):
    monkeypatch.setattr(pytorch, "is_traced", lambda tensor: True)
    assert_follows_the_formula(public, *drawn(wide=True, **features))


def test_causality_and_windows_align_bottom_right_and_include_both_ends():
    def seen(queries, keys, **options):
        q, k = torch.zeros(1, queries, 1, 8), torch.zeros(1, keys, 1, 8)
        out = flash.flash_attn_func(q, k, torch.eye(keys)[None, :, None], **options)
        return ["".join(str(int(x > 0)) for x in row) for row in out[0, :, 0]]

    assert seen(2, 5, causal=True) == ["11110", "11111"]
    assert seen(4, 2, causal=True) == ["00", "00", "10", "11"]
    assert seen(3, 5, window_size=(1, 1)) == ["01110", "00111", "00011"]
    assert seen(2, 3, window_size=(1, 7), causal=True) == ["110", "011"]
    assert seen(2, 3, window_size=(2**40, None)) == ["111", "111"]


def test_empty_documents_leave_a_row_for_each_query():
    q, kv = torch.randn(2, 9, 64), torch.randn(8, 3, 64)
    cuts = offsets(0, 0, 1, 1, 2), offsets(0, 0, 3, 3, 8, dtype=torch.int64)
    assert flash.flash_attn_varlen_func(q, kv, kv, *cuts, 1, 5).shape == (2, 9, 64)


def test_the_stacked_forms_give_the_same_results():
    qkv, sink = torch.randn(2, 6, 3, 2, 8), torch.randn(2)
    options = (0.0, 0.4, True, (2, -1), 3.0)
    keywords = {"learnable_sink": sink, "return_lse": True}
    out, lse = flash.flash_attn_func(*qkv.unbind(2), *options, **keywords)
    assert_close(flash.flash_attn_qkvpacked_func(qkv, *options, **keywords), (out, lse))
    found = flash.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], *options, **keywords)
    assert_close(found, (out, lse))

    rows, cuts = qkv.flatten(0, 1), offsets(0, 6, 12)
    expected = out.flatten(0, 1), lse.transpose(0, 1).flatten(1)
    found = flash.flash_attn_varlen_qkvpacked_func(rows, cuts, 6, *options, **keywords)
    assert_close(found, expected)
    given = (rows[:, 0], rows[:, 1:], cuts, cuts, torch.tensor(6), 6)
    assert_close(flash.flash_attn_varlen_kvpacked_func(*given, *options, **keywords), expected)


@pytest.mark.parametrize("shape", [(2,), (3, 2)])
def test_alibi_lowers_a_score_by_its_distance(shape):
    q, (k, v), slopes = torch.randn(3, 4, 2, 8), torch.randn(2, 3, 6, 2, 8), torch.rand(shape)
    bias = -slopes[..., None, None] * (torch.arange(4)[:, None] + 2 - torch.arange(6)).abs()
    expected = cc.attention(*(x.transpose(1, 2) for x in (q, k, v)), bias).transpose(1, 2)
    assert_close(flash.flash_attn_func(q, k, v, alibi_slopes=slopes), expected)
    packed = (*(x.flatten(0, 1) for x in (q, k, v)), offsets(0, 4, 8, 12), offsets(0, 6, 12, 18))
    found = flash.flash_attn_varlen_func(*packed, 4, 6, alibi_slopes=slopes)
    assert_close(found, expected.flatten(0, 1))


@pytest.mark.parametrize("softcap", [0.0, 9.0])
def test_dropout_drops_its_share_and_scales_up_the_rest(softcap):
    q, v = torch.zeros(8, 64, 4, 64), torch.eye(64)[None, :, None].expand(8, -1, 4, -1)
    weights = flash.flash_attn_func(q, q, v, 0.25, softcap=softcap)
    assert (weights == 0).float().mean().item() == pytest.approx(0.25, rel=0.03)
    assert weights.max().item() == pytest.approx(1 / 48)


def test_return_attn_probs_gives_the_log_sum_exp_as_flash_attn_does():
    q = torch.randn(1, 5, 2, 8, dtype=torch.bfloat16)
    out, lse, probabilities = flash.flash_attn_func(q, q, q, return_attn_probs=True)
    assert_close((out, lse), flash.flash_attn_func(q, q, q, return_lse=True))
    assert (lse.dtype, lse.shape, probabilities.numel()) == (torch.float32, (1, 2, 5), 0)


def test_what_is_saved_for_the_backward_pass_grows_with_the_length_and_not_its_square(monkeypatch):
    monkeypatch.setattr(banded, "_CHUNK_SCORES", 1)
    q, saved = torch.randn(1, 1024, 1, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), id):
        flash.flash_attn_func(q, q, q, softcap=5.0)
    assert 0 < max(saved) <= q.numel()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": None}, "q must be a tensor"),
        ({"k": torch.zeros(1, 6, 2, 8)}, r"k must have shape \[total, heads, head size\]"),
        ({"v": torch.zeros(6, 2, 8).double()}, "but v has torch.float64"),
        ({"v": torch.zeros(5, 2, 8)}, "k and v may differ only in head size"),
        ({"q": torch.zeros(6, 3, 8)}, "3 heads are not a multiple of k's 2"),
        ({"q": torch.zeros(6, 2, 4)}, "head size 4"),
        ({"cu_seqlens_q": [0, 6]}, "cu_seqlens_q must be a tensor"),
        ({"cu_seqlens_k": offsets(0, 2, 6)[None]}, "cu_seqlens_k must have shape"),
        ({"cu_seqlens_k": offsets(0, 2, 6).float()}, "cu_seqlens_k must have dtype"),
        ({"cu_seqlens_k": offsets(0, 6)}, "but hold 3 and 2"),
        ({"cu_seqlens_q": offsets(0, 4, 3)}, "cu_seqlens_q must not decrease"),
        ({"cu_seqlens_k": offsets(0, 4, 7)}, "cu_seqlens_k runs from 0 to 7"),
        ({"cu_seqlens_k": offsets(-1, 4, 6)}, "cu_seqlens_k runs from -1"),
        ({"max_seqlen_k": -1}, "max_seqlen_k"),
        ({"max_seqlen_q": 2.5}, "max_seqlen_q"),
        ({"window_size": (-2, 0)}, "window_size"),
        ({"window_size": 128}, "window_size"),
        ({"window_size": (1.5, 0)}, "window_size"),
        ({"causal": "no"}, "causal"),
        ({"dropout_p": 1.5}, "dropout_p"),
        ({"softcap": -1.0}, "softcap"),
        ({"softcap": math.nan}, "softcap"),
        ({"softmax_scale": "1"}, "softmax_scale"),
        ({"learnable_sink": torch.zeros(3)}, r"learnable_sink must have shape \[2\]"),
        ({"alibi_slopes": torch.zeros(3, 2)}, r"alibi_slopes must have shape \[2\] or \[2, 2\]"),
        ({"block_table": offsets(0)}, "block_table"),
        ({"return_attn_probs": True, "dropout_p": 0.1}, "return_attn_probs"),
    ],
)
def test_a_bad_argument_is_named(changes, message):
    given = dict.fromkeys("qkv", torch.zeros(6, 2, 8))
    given |= dict(zip(OFFSETS.split(), (offsets(0, 2, 6), offsets(0, 2, 6), 4, 4), strict=True))
    flash.flash_attn_varlen_func(**given)
    with pytest.raises(cc.CookbookError, match=message):
        flash.flash_attn_varlen_func(**given | changes)


@pytest.mark.parametrize("features", [{"dim": 3, "value_dim": 13}, RAGGED], ids=str)
def test_the_kernels_results_come_back_in_the_callers_shapes(drawn, public, features, monkeypatch):
    def without_a_launch(*call):
        given = FLASH.normalise(*call)
        assert all(x.ndim == 4 and x.size(3) % 8 == 0 for x in given[:3])
        return FLASH.restore(FLASH.allocate(*given), *call)

    tensors, options = drawn(**features)
    expected = public(*tensors[:3], **options, return_lse=True)
    monkeypatch.setattr(FLASH, "run", without_a_launch)
    found = public(*tensors[:3], **options, return_lse=True)
    assert [(x.shape, x.stride()) for x in found] == [(x.shape, x.stride()) for x in expected]


def test_strict_refuses_the_cpu():
    q = torch.zeros(1, 2, 1, 8)
    with cc.strict(), pytest.raises(cc.CookbookError, match="not on a CUDA GPU"):
        flash.flash_attn_func(q, q, q)


def test_autocast_casts_the_heads_and_leaves_the_sink_its_precision():
    q, sink = torch.randn(1, 5, 2, 8), torch.tensor([3.001, 7.003])
    attend = partial(flash.flash_attn_func, learnable_sink=sink, return_lse=True)
    with torch.autocast("cpu"):
        found = attend(q, q, q)
    assert_close(found, attend(*[q.bfloat16()] * 3), atol=0, rtol=0)


def test_one_compiled_graph_takes_any_documents():
    def layer(rows, cuts, longest):
        return flash.flash_attn_varlen_qkvpacked_func(rows, cuts, longest, causal=True)

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")
    with torch._dynamo.config.patch(recompile_limit=1):
        for cuts, longest in ((offsets(0, 4, 4, 11, 13), 7), (offsets(0, 9, 10, 12, 15, 17), 9)):
            rows = torch.randn(int(cuts[-1]) + 1, 3, 2, 8)
            assert_close(compiled(rows, cuts, longest), layer(rows, cuts, longest))

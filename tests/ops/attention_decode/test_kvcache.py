"""`flash_attn_with_kvcache`, through PyTorch on the CPU and through the kernel on a GPU."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.attention_decode.kvcache import flash_attn_with_kvcache


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    with nullcontext() if request.param == "cpu" else cc.strict():
        yield request.param


def draw(
    device,
    lengths=(0, 1, 70, 333),
    *,
    capacity=400,
    queries=1,
    new=0,
    heads=(8, 2),
    dim=128,
    dtype=torch.bfloat16,
    page=None,
    shuffled=False,
    starts=None,
    **options,
):
    """A call's keywords. Every slot that holds no key of a sequence holds NaN."""
    batch = len(lengths)
    page_keys = page or capacity
    each = -(-capacity // page_keys)
    count = batch * each + 2
    table = (torch.randperm(count) if page or shuffled else torch.arange(count))[:-2].view(-1, each)
    caches = torch.full((2, count, page_keys, heads[1], dim), math.nan, dtype=dtype)
    for b, length in enumerate(lengths):
        at = torch.arange(min(starts[b], length) if starts else 0, length)
        caches[:, table[b, at // page_keys], at % page_keys] = torch.randn(
            2, len(at), heads[1], dim, dtype=dtype
        )
    tensors = {
        "q": torch.randn(batch, queries, heads[0], dim, dtype=dtype),
        "k_cache": caches[0],
        "v_cache": caches[1],
        "cache_seqlens": torch.tensor(lengths, dtype=torch.int32),
    }
    if new:
        tensors["k"], tensors["v"] = torch.randn(2, batch, new, heads[1], dim, dtype=dtype)
    if page:
        tensors["block_table"] = table.int()
    if shuffled:
        tensors["cache_batch_idx"] = table[:, 0].int()
    if starts:
        tensors["cache_leftpad"] = torch.tensor(starts, dtype=torch.int32)
    return {name: tensor.to(device) for name, tensor in tensors.items()} | options


def expected(call):
    """The output, the lse and both caches afterwards: one sequence at a time, in float64."""
    call = {name: x.cpu().clone() if torch.is_tensor(x) else x for name, x in call.items()}
    q, caches = call["q"].double(), (call["k_cache"], call["v_cache"])
    (batch, queries, heads, dim), (pages, page_keys, kv_heads, _) = q.shape, caches[0].shape
    table = call.get("block_table", call.get("cache_batch_idx", torch.arange(batch))[:, None])
    capacity = table.shape[1] * page_keys
    lengths = torch.as_tensor(call.get("cache_seqlens", capacity)).expand(batch).clamp(0, capacity)
    left, right = call.get("window_size", (-1, -1))
    right = 0 if call.get("causal") else right
    out, lse = torch.zeros_like(q), q.new_zeros(batch, heads, queries)
    for b, length in enumerate(lengths.tolist()):
        owned = [page if 0 <= page < pages else None for page in table[b].tolist()]
        vectors = []
        for cache, name in zip(caches, "kv", strict=True):
            held = torch.cat([torch.zeros_like(cache[0]) if p is None else cache[p] for p in owned])
            new = call[name][b] if name in call else held[:0]
            vectors.append(torch.cat([held[:length], new]).double())
            for at, row in enumerate(new[: capacity - length], length):
                if (page := owned[at // page_keys]) is not None:
                    cache[page, at % page_keys] = row
        at = torch.arange(len(vectors[0]))
        ahead = at - (len(at) - queries + torch.arange(queries))[:, None]
        seen = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
        seen &= at >= call.get("cache_leftpad", [0] * batch)[b]
        k, v = (x.nan_to_num().repeat_interleave(heads // kv_heads, 1) for x in vectors)
        scores = torch.einsum("qhd,khd->hqk", q[b], k) * call.get("softmax_scale", dim**-0.5)
        if cap := call.get("softcap"):
            scores = cap * torch.tanh(scores / cap)
        if "alibi_slopes" in call:
            scores -= call["alibi_slopes"].expand(batch, heads)[b, :, None, None] * ahead.abs()
        scores = scores.masked_fill(~seen, -math.inf)
        out[b] = torch.einsum("hqk,khd->qhd", scores.softmax(-1).nan_to_num(), v)
        lse[b] = scores.logsumexp(-1).masked_fill(~seen.any(-1), math.inf)
    return out, lse, *caches


def assert_gave(call, results, due):
    out, lse = results
    step = max(torch.finfo(out.dtype).eps, 1e-5)
    assert (out.dtype, lse.dtype) == (call["q"].dtype, torch.float32)
    # One rounding of the result, and one of each weight, which mostly cancel.
    torch.testing.assert_close(out.cpu().double(), due[0], atol=step / 2, rtol=step)
    torch.testing.assert_close(lse.cpu().double(), due[1], atol=1e-4, rtol=1e-5)
    caches = call["k_cache"].cpu(), call["v_cache"].cpu()
    torch.testing.assert_close(caches, due[2:], atol=0, rtol=0, equal_nan=True)


def assert_right(call, function=flash_attn_with_kvcache):
    due = expected(call)
    results = function(**call, return_softmax_lse=True)
    assert_gave(call, results, due)
    for _ in range(2 if call["q"].is_cuda else 0):  # the third call replays the second's launch
        assert torch.equal(function(**call), results[0])


CALLS = {
    "lengths": {},
    "append": {"new": 1},
    "several-queries": {"queries": 3, "new": 3, "causal": True},
    "more-queries-than-keys": {"queries": 7, "causal": True},
    "not-causal": {"queries": 4, "new": 2},
    "pages-of-16": {"page": 16, "queries": 20, "new": 20, "causal": True},
    "pages-of-48": {"page": 48, "new": 1},
    "pages-of-256": {"page": 256, "new": 1, "lengths": (255, 256, 0, 300)},
    "window": {"window_size": (37, 0), "queries": 2, "new": 2, "page": 16},
    "window-on-both-sides": {"window_size": (5, 2), "queries": 8},
    "window-of-one": {"window_size": (0, 0), "new": 1},
    "window-wider-than-the-keys": {"window_size": (2**40, 2**40), "queries": 2},
    "cap": {"softcap": 1.5, "softmax_scale": 0.3},
    "negative-scale": {"softmax_scale": -0.1, "queries": 2, "causal": True},
    "left-padding": {"starts": (0, 1, 33, 200), "new": 1},
    "left-padding-in-pages": {"starts": (5, 0, 69, 17), "page": 16, "queries": 2, "causal": True},
    "batch-index": {"shuffled": True, "new": 2},
    "one-split": {"num_splits": 1, "new": 1},
    "more-splits-than-keys": {"num_splits": 500, "new": 1},
    "over-32-tiles": {"lengths": (4500,), "capacity": 4608, "page": 16, "num_splits": 1, "new": 1},
    "prefill": {"lengths": (0, 90), "queries": 300, "new": 300, "causal": True, "page": 32},
    "groups-of-7": {"heads": (14, 2), "dim": 64, "queries": 2, "new": 2, "causal": True},
    "heads-of-80": {"heads": (3, 3), "dim": 80, "new": 1},
    "heads-of-256": {"dim": 256, "queries": 2, "new": 2, "page": 16, "dtype": torch.float16},
    "full": {"lengths": (400, 399, 398, 10), "queries": 2, "new": 2, "causal": True},
    "all-full": {"lengths": (32, 32), "capacity": 32, "new": 1, "page": 16},
}


@pytest.mark.parametrize("name", CALLS)
def test_it_attends_to_each_sequences_own_keys(device, name):
    assert_right(draw(device, **CALLS[name]))


def test_a_length_may_be_one_number_or_the_whole_cache(device):
    assert_right(draw(device, (77, 77), new=1) | {"cache_seqlens": 77})
    whole = draw(device, (400, 400))
    del whole["cache_seqlens"]
    assert_right(whole)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=["int32", "int64"])
def test_indices_out_of_range_touch_nothing(device, dtype):
    huge = 2**31 - 1 if dtype == torch.int32 else 2**32 + 1
    bad = torch.tensor([-1, huge, -huge, 1000], dtype=dtype, device=device)
    full = {"lengths": (64,) * 4, "capacity": 64, "new": 2}
    assert_right(draw(device, **full) | {"cache_seqlens": bad})
    assert_right(draw(device, **full) | {"cache_leftpad": bad})
    assert_right(draw(device, new=2) | {"cache_batch_idx": bad})
    paged = draw(device, (0, 17, 31, 333), page=16, new=2)
    paged["block_table"] = paged["block_table"].to(dtype)
    paged["block_table"][:, 1] = bad
    assert_right(paged)


def test_keys_that_a_window_has_left_behind_have_no_effect(device):
    call = draw(device, (333,), window_size=(40, 0), queries=2)
    call["k_cache"][:, :291] = call["v_cache"][:, :291] = math.nan
    assert_right(call)


@pytest.mark.parametrize("layout", ["by-head", "misaligned"])
def test_tensors_may_have_any_layout(device, layout):
    def laid_out(x):
        if x.ndim < 4:
            return torch.stack([x, x], -1)[..., 0]
        if layout == "by-head":
            return x.transpose(1, 2).contiguous().transpose(1, 2)
        return torch.cat([x[..., :1], x], -1)[..., 1:]

    call = draw(device, queries=2, new=2, page=16)
    assert_right({name: laid_out(x) for name, x in call.items()})


def test_an_empty_batch_gives_an_empty_result(device):
    assert flash_attn_with_kvcache(**draw(device, ())).shape == (0, 1, 8, 128)


@pytest.mark.parametrize("new", [0, 2])
def test_torch_compile_takes_it_in_one_graph(device, new):
    torch._dynamo.reset()
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend=backend)
    assert_right(draw(device, queries=2, new=new, page=16, causal=True), compiled)


def test_autocast_changes_nothing(device):
    inside = torch.autocast(device, torch.float16)(flash_attn_with_kvcache)
    assert_right(draw(device, new=1), inside)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["kernel", "pytorch"])
@pytest.mark.filterwarnings("ignore:cc.flash_attn_with_kvcache is calling PyTorch")
def test_one_captured_graph_serves_every_step(dtype):
    call = draw("cuda", (0, 14, 250, 1020), capacity=1024, page=16, new=1, dtype=dtype)
    graph = torch.cuda.CUDAGraph()
    with cc.strict() if dtype == torch.bfloat16 else nullcontext():
        flash_attn_with_kvcache(**call)
        with torch.cuda.graph(graph):
            results = flash_attn_with_kvcache(**call, return_softmax_lse=True)
            call["cache_seqlens"] += 1
    for _ in range(8):  # by the end, the last sequence has outgrown its pages
        for name in "qkv":
            call[name].normal_()
        due = expected(call)
        graph.replay()
        assert_gave(call, results, due)


@pytest.mark.parametrize("interleaved", [True, False])
@pytest.mark.parametrize("causal", [True, False])
def test_rotary_embeddings_turn_q_and_k_by_their_positions(interleaved, causal):
    call = draw("cpu", queries=3, new=3, dim=24, causal=causal, dtype=torch.float32)
    angles = torch.rand(400, 8) * 6
    first = torch.arange(0, 16, 2) if interleaved else torch.arange(8)
    second = first + (1 if interleaved else 8)

    def turned(x, step):
        at = call["cache_seqlens"][:, None] + step * torch.arange(3)
        pairs = torch.complex(x[..., first], x[..., second]) * (1j * angles[at][:, :, None]).exp()
        x = x.clone()
        x[..., first], x[..., second] = pairs.real, pairs.imag
        return x

    due = expected(call | {"q": turned(call["q"], causal), "k": turned(call["k"], 1)})
    tables = {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}
    out = flash_attn_with_kvcache(**call, **tables, rotary_interleaved=interleaved)
    torch.testing.assert_close((out, call["k_cache"]), (due[0].float(), due[2]), equal_nan=True)


@pytest.mark.parametrize("shape", [(8,), (4, 8)], ids=["heads", "batch-heads"])
def test_alibi_lowers_a_score_by_its_distance(shape):
    assert_right(draw("cpu", queries=3, new=1, alibi_slopes=torch.rand(shape)))


@pytest.mark.gpu
def test_what_pytorch_computes_is_warned_of():
    table = torch.ones(400, 8, device="cuda")
    with pytest.warns(UserWarning, match="rotary_cos"):
        assert_right(draw("cuda", new=1, rotary_cos=table, rotary_sin=0 * table))
    with pytest.warns(UserWarning, match="multiple of 16"):
        assert_right(draw("cuda", new=1, page=10))


@pytest.mark.parametrize(
    ("reason", "extra"),
    [
        ("not on a CUDA GPU", {}),
        ("alibi_slopes", {"alibi_slopes": torch.ones(8)}),
        ("rotary_cos", {"rotary_cos": torch.ones(400, 8), "rotary_sin": torch.ones(400, 8)}),
    ],
    ids=["cpu", "alibi", "rotary"],
)
def test_strict_refuses_pytorch_before_anything_is_appended(reason, extra):
    call = draw("cpu", (0,), new=1)
    with cc.strict(), pytest.raises(UnsupportedError, match=reason):
        flash_attn_with_kvcache(**call, **extra)
    assert call["k_cache"].isnan().all()


def test_a_nan_before_the_window_reaches_no_gradient():
    q, caches = torch.randn(1, 1, 2, 8, requires_grad=True), torch.randn(2, 1, 16, 2, 8)

    def gradient():
        out = flash_attn_with_kvcache(q, *caches, cache_seqlens=16, window_size=(3, 0))
        return torch.autograd.grad(out.sum(), q)

    due = gradient()
    caches[:, :, :12] = math.nan
    torch.testing.assert_close(gradient(), due)


@pytest.mark.parametrize(
    ("plain", "from_numpy"),
    [
        ({"window_size": (1, 0)}, {"window_size": (np.uint32(1), np.uint32(0))}),
        ({"alibi_slopes": torch.ones(8)}, {"alibi_slopes": torch.from_numpy(np.ones(8))}),
    ],
)
def test_options_from_numpy_act_as_plain_ones(plain, from_numpy):
    call = draw("cpu", dtype=torch.float32)
    torch.testing.assert_close(
        flash_attn_with_kvcache(**call, **from_numpy), flash_attn_with_kvcache(**call, **plain)
    )


def test_a_gradient_comes_from_pytorch_and_stays_out_of_the_cache():
    call = draw("cpu", (0, 3), capacity=8, queries=2, new=1, heads=(2, 1), dim=4, causal=True)
    call = {n: x.double() if n[0] in "qkv" else x for n, x in call.items()}
    leaves = [call.pop(name).requires_grad_() for name in "qkv"]
    assert torch.autograd.gradcheck(
        lambda q, k, v: flash_attn_with_kvcache(q, k=k, v=v, **call), leaves
    )
    assert not call["k_cache"].requires_grad


ONES = torch.ones(4, dtype=torch.int32)
WRONG = {
    "q must have shape": {"q": torch.ones(4, 8, 128)},
    "k_cache must be a tensor": {"k_cache": None},
    "v_cache must have shape": {"v_cache": torch.ones(6, 3, 2, 128)},
    "not a multiple of k_cache's": {"q": torch.ones(4, 1, 3, 128)},
    "but k_cache has torch.bfloat16": {"q": torch.ones(4, 1, 8, 128)},
    "k and v must be given together": {"v": None},
    "k and v need cache_seqlens": {"cache_seqlens": None},
    "cache_seqlens must have shape": {"cache_seqlens": ONES[:3]},
    "cache_seqlens must have dtype": {"cache_seqlens": ONES.float()},
    "cache_seqlens must be an integer or a tensor": {"cache_seqlens": [1, 2, 3, 4]},
    "cache_seqlens is on meta": {"cache_seqlens": ONES.to("meta")},
    "do not fit a cache of 400": {"cache_seqlens": 400},
    "block_table must have shape": {"block_table": ONES},
    "cannot go with block_table": {"block_table": ONES[:, None], "cache_batch_idx": ONES},
    "window_size must be two integers, not 5": {"window_size": 5},
    "window_size must be two integers": {"window_size": (None, 0)},
    "softcap must be": {"softcap": -1.0},
    "finite in fp32": {"softcap": 1e39},
    "16 bits or more": {"q": torch.zeros(4, 1, 8, 128, dtype=torch.float8_e4m3fn)},
    "no sequences or pages": {"cache_batch_idx": ONES}
    | dict.fromkeys(["k_cache", "v_cache"], torch.ones(0, 16, 2, 128, dtype=torch.bfloat16)),
    "softmax_scale must be": {"softmax_scale": "1"},
    "num_splits must be": {"num_splits": -1},
    "window_size must be -1": {"window_size": (-5, 0)},
    "too few for a cache": {"rotary_cos": torch.ones(4, 8), "rotary_sin": torch.ones(4, 8)},
    "rotary_sin must be a tensor": {"rotary_cos": torch.ones(400, 8)},
    "does not fit heads": {"rotary_cos": torch.ones(400, 65), "rotary_sin": torch.ones(400, 65)},
    "alibi_slopes must have shape": {"alibi_slopes": torch.ones(3)},
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_argument_is_named(message):
    with pytest.raises(cc.CookbookError, match=message):
        flash_attn_with_kvcache(**draw("cpu", (0,) * 4, new=1) | WRONG[message])

"""Both shipped kernels against the float64 formula, on inputs that have broken other kernels."""

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.ops.attention.reference import reference

BF16 = {"dtype": torch.bfloat16}


def extra_bytes(function, *inputs):
    """The memory that one call takes beyond its output."""
    function(*inputs)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = function(*inputs)
    return torch.cuda.max_memory_allocated() - before - out.nbytes


def test_explain_names_the_kernel(kernel, qkv):
    assert cc.explain_attention(*qkv(1, 2, 64)).kernel == kernel


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys"),
    [(1, 1), (77, 77), (197, 197), (512, 512), (1000, 1000), (1, 300), (300, 1), (400, 129)],
)
def test_any_lengths(kernel, qkv, assert_right, queries, keys, causal):
    assert_right(*qkv(2, 3, queries, keys=keys), is_causal=causal)


@pytest.mark.parametrize("dim", [8, 40, 72, 96, 128])
def test_any_head_size_that_is_a_multiple_of_8(kernel, qkv, assert_right, dim):
    assert_right(*qkv(2, 3, 300, dim))


@pytest.mark.parametrize("kv_heads", [1, 2])
def test_grouped_heads(kernel, qkv, assert_right, kv_heads):
    assert_right(*qkv(2, 6, 300, 128, kv_heads=kv_heads, **BF16), is_causal=True, enable_gqa=True)


def test_causal_is_aligned_top_left(kernel, qkv, assert_right):
    q, k, v = qkv(1, 2, 2, keys=5)
    out = assert_right(q, k, v, is_causal=True)
    torch.testing.assert_close(out[:, :, 0], v[:, :, 0])


@pytest.mark.parametrize("scale", [0.0, -0.125, -3.0, 1e-30, 1.0, 1e6])
@pytest.mark.parametrize("causal", [False, True])
def test_any_scale(kernel, qkv, assert_right, scale, causal):
    assert_right(*qkv(2, 3, 77), scale=scale, is_causal=causal)


@pytest.mark.parametrize("step", [0.05, 0.3, 2.0, -2.0])
def test_scores_that_climb_or_fall_along_the_keys(kernel, qkv, assert_right, step):
    q, k, v = qkv(1, 2, 130, keys=700)
    q[..., 0] = 8
    k[..., 0] = step * torch.arange(700, device="cuda")
    assert_right(q, k, v)


@pytest.mark.parametrize(("q_value", "k_value"), [(133120, 133120), (100, -100)])
def test_huge_logits(kernel, qkv, assert_right, q_value, k_value):
    q, k, v = qkv(1, 2, 200, **BF16)
    assert_right(q.fill_(q_value), k.fill_(k_value), v)


def test_nan_reaches_its_own_row_and_no_other(kernel, qkv):
    q, k, v = qkv(1, 1, 100)
    q[0, 0, 7, 3] = torch.nan
    assert cc.attention(q, k, v)[0, 0].isnan().any(-1).nonzero().tolist() == [[7]]


@pytest.mark.parametrize("side", ["left", "right"])
def test_key_padding(kernel, qkv, assert_right, side):
    lengths = torch.tensor([0, 1, 43, 128, 299, 300], device="cuda").view(-1, 1, 1, 1)
    mask = torch.arange(300, device="cuda") < lengths
    out = assert_right(*qkv(6, 2, 300), mask.flip(-1) if side == "left" else mask)
    assert not out[0].any()


@pytest.mark.parametrize(
    "shape", [(43,), (50, 43), (50, 1), (3, 1, 43), (2, 1, 50, 43), (2, 3, 50, 43)]
)
@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float32])
def test_masks_broadcast(kernel, qkv, assert_right, shape, dtype):
    inputs = qkv(2, 3, 50, keys=43)
    mask = torch.randn(shape, device="cuda")
    assert_right(*inputs, mask > -0.5 if dtype == torch.bool else mask.to(dtype))


def test_a_transposed_mask_at_an_odd_address_with_causal(kernel, qkv, assert_right):
    inputs = qkv(2, 3, 201)
    mask = torch.randn(202, 203, dtype=torch.float16, device="cuda")[1:, 2:].T
    assert_right(*inputs, mask, is_causal=True)


@pytest.mark.parametrize("additive", [False, True])
def test_a_row_with_nothing_to_attend_to_is_zero(kernel, qkv, assert_right, additive):
    inputs = qkv(2, 3, 200)
    mask = torch.rand(200, 200, device="cuda") < 0.5
    mask[5] = False
    assert not assert_right(*inputs, mask.half().log() if additive else mask)[:, :, 5].any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_an_additive_mask_of_finfo_min(kernel, qkv, assert_right, dtype):
    mask = torch.zeros(2, 1, 300, 300, dtype=dtype, device="cuda")
    mask[0, :, :, :170] = mask[1, :, :, 100:] = mask[:, :, 9] = torch.finfo(dtype).min
    assert_right(*qkv(2, 3, 300, **BF16), mask)


def test_transposed_and_packed_inputs_are_read_in_place(kernel, qkv, assert_right):
    q, k, v = qkv(2, 4, 128)
    packed = torch.stack([q, k, v]).permute(1, 3, 0, 2, 4).contiguous()  # [B, S, 3, H, D]
    transposed = q.transpose(1, 2).contiguous().transpose(1, 2)
    wide = torch.cat([v, v], -1)[..., 64:]
    one_head = k[:, :1].expand_as(k)
    for inputs in (
        (q, k, v),
        packed.permute(2, 0, 3, 1, 4).unbind(),
        (transposed, k, wide),
        (q, one_head, one_head),
    ):
        assert_right(*inputs)
        assert extra_bytes(cc.attention, *inputs) == 0
    assert cc.attention(transposed, k, v).stride() == transposed.stride()


@pytest.mark.parametrize("which", range(3))
def test_awkward_layouts_are_right_after_a_call_with_the_same_shape(
    kernel, qkv, assert_right, which
):
    inputs = list(qkv(2, 3, 100))
    assert_right(*inputs)
    tensor = inputs[which]
    for inputs[which] in (
        tensor.new_empty(tensor.numel() + 1)[1:].view_as(tensor).copy_(tensor),
        tensor.mT.contiguous().mT,
        torch.cat([tensor, tensor[..., :3]], -1)[..., :64],
        tensor[:1].expand_as(tensor),
    ):
        assert_right(*inputs)


@pytest.mark.parametrize(
    ("leading", "kv_leading"), [((), ()), ((3,), (3,)), ((2, 2, 3), (2, 2, 3)), ((2, 3), (1,))]
)
def test_other_ranks_and_broadcast_batches(kernel, leading, kv_leading):
    torch.manual_seed(0)
    q, k, v = (torch.randn(*s, 70, 64, device="cuda") for s in (leading, kv_leading, kv_leading))
    right = (q @ k.mT / 8).softmax(-1) @ v
    out = cc.attention(q.half(), k.half(), v.half())
    torch.testing.assert_close(out.float(), right, atol=5e-3, rtol=0)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(2, 3, 0), (2, 0, 5), (0, 3, 5)])
def test_no_keys_give_zeros_and_no_queries_nothing(kernel, qkv, batch, queries, keys):
    q, k, v = qkv(batch, 2, queries, keys=keys)
    assert torch.equal(cc.attention(q, k, v), torch.zeros_like(q))


@pytest.mark.parametrize(("batch", "heads"), [(65536, 1), (1, 65536)])
def test_more_sequences_than_a_grids_second_axis_holds(kernel, qkv, assert_right, batch, heads):
    assert_right(*qkv(batch, heads, 3))


def test_more_than_2_to_the_31_elements(kernel):
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of free GPU memory")
    torch.manual_seed(0)
    x = torch.randn(2**15 + 1, 8, 128, 64, dtype=torch.float16, device="cuda")
    last = x[-2:]
    out = cc.attention(x, x, x)[-2:].clone()
    torch.testing.assert_close(out.double(), reference(last, last, last), atol=2e-3, rtol=1e-3)
    del x, last
    torch.cuda.empty_cache()

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.ops.attention.arguments import on_four_axes, problem_of


def zeros(*shape, **where):
    return torch.zeros(shape, **where)


GOOD = {"query": zeros(2, 4, 5, 8), "key": zeros(2, 4, 7, 8), "value": zeros(2, 4, 7, 8)}
THREE_HEADS = {"key": zeros(2, 3, 7, 8), "value": zeros(2, 3, 7, 8)}


@pytest.mark.parametrize("function", [cc.attention, cc.explain_attention])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"value": zeros(2, 4, 6, 8)}, "key has length 7 but value has 6"),
        ({"key": zeros(2, 4, 7, 16)}, "query has head size 8 but key has 16"),
        ({"key": GOOD["key"].half()}, "torch.float32 but key has torch.float16"),
        ({"value": GOOD["value"].to("meta")}, "query is on cpu but value is on meta"),
        ({"attn_mask": zeros(5, 7, device="meta")}, "attn_mask is on meta"),
        ({"query": GOOD["query"].long()}, "floating-point dtype, not torch.int64"),
        ({"query": zeros(8)}, r"query must have shape .* not \[8\]"),
        ({"key": None}, "key must be a tensor, not NoneType"),
        ({"key": zeros(3, 4, 7, 8)}, r"key is \[3, 4, 7, 8\]"),
        (THREE_HEADS, "pass enable_gqa=True"),
        ({**THREE_HEADS, "enable_gqa": True}, "4 heads are not a multiple of key's 3"),
        ({"attn_mask": zeros(5, 6)}, r"\[5, 6\] does not broadcast to \[2, 4, 5, 7\]"),
        ({"attn_mask": zeros(5, 7).long()}, "attn_mask must have dtype .* not torch.int64"),
        ({"dropout_p": 1.5}, "from 0 to 1, not 1.5"),
        ({"scale": "1/8"}, "scale must be a number"),
        ({"is_causal": [True]}, "is_causal must be True or False"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(function, change, cause):
    with pytest.raises(cc.CookbookError, match=cause):
        function(**{**GOOD, **change})


@pytest.mark.gpu
def test_a_call_that_worked_does_not_excuse_a_like_one_on_mixed_devices(qkv):
    q, k, v = qkv(1, 2, 64)
    cc.attention(q, k, v)
    with pytest.raises(cc.CookbookError, match="query is on cuda:0 but key is on cpu"):
        cc.attention(q, k.cpu(), v)


def test_key_padding_is_not_written_out_for_every_query_when_batch_axes_merge():
    x = torch.zeros(2, 3, 4, 50, 8)
    padding = torch.arange(50) < torch.tensor([20, 30]).view(2, 1, 1, 1, 1)
    *_, mask = on_four_axes(x, x, x, padding, grouped=False)
    assert torch.equal(mask, padding.expand(2, 3, 4, 50, 50).flatten(0, 1))
    assert mask.untyped_storage().nbytes() == 2 * 3 * 50


def test_one_head_expanded_to_many_is_decoded_as_one_group():
    query = torch.empty(2, 8, 1, 64, dtype=torch.float16)
    key = torch.empty(2, 1, 4096, 64, dtype=torch.float16).expand(2, 8, 4096, 64)
    assert problem_of(query, key, key, None, False, training=False).kv_heads == 1
    assert problem_of(query, key, key, None, False, training=True).kv_heads == 8

"""Inputs that a kernel can get wrong without any sign of it."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import cuda_cookbook as cc


def with_other_true_bytes(mask):
    choices = torch.tensor([1, 2, 128, 255], dtype=torch.uint8, device=mask.device)
    drawn = choices[torch.randint(len(choices), mask.shape, device=mask.device)]
    return (drawn * mask).view(torch.bool)


def output_and_gradients(function, tensors, grad_out, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    out = function(*leaves, **options)
    return out, *torch.autograd.grad(out, leaves, grad_out)


# Rows of 256, 250 and 251 bytes are read 16, two and one at a time.
@pytest.mark.parametrize("shape", [(200, 256), (200, 250), (200, 251), (1, 256)])
def test_any_byte_but_zero_is_true_in_a_mask(kernel, qkv, assert_right, shape):
    tensors = qkv(2, 3, 200, keys=shape[1])
    mask = torch.rand(2, 1, *shape, device="cuda") < 0.7
    right = assert_right(*tensors, attn_mask=mask)
    assert torch.equal(cc.attention(*tensors, attn_mask=with_other_true_bytes(mask)), right)


@pytest.mark.usefixtures("each_family")
@pytest.mark.parametrize("rows", [200, 1])
def test_any_byte_but_zero_is_true_in_the_backward_pass(qkv, rows):
    tensors = qkv(2, 3, 200, keys=256)
    mask = torch.rand(2, 1, rows, 256, device="cuda") < 0.7
    grad_out = torch.randn_like(tensors[0])
    with cc.strict():
        right, got = (
            output_and_gradients(cc.attention, tensors, grad_out, attn_mask=each)
            for each in (mask, with_other_true_bytes(mask))
        )
    torch.testing.assert_close(got, right)


@pytest.mark.hopper
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("sink", [0, 100])
def test_the_small_weights_beside_a_sink_still_count(qkv, dim, sink):
    query, key, value = qkv(1, 2, 64, dim, keys=4096)
    query[..., 0], key[..., 0] = 8, 0
    key[:, :, sink], value[:, :, sink] = 0, 0
    key[:, :, sink, 0] = 18 * dim**0.5 / 8  # a logit of 18
    tensors, grad_out = (query, key, value), torch.randn_like(query)
    with cc.strict():
        got = output_and_gradients(cc.attention, tensors, grad_out)
    right = output_and_gradients(
        scaled_dot_product_attention, [tensor.double() for tensor in tensors], grad_out.double()
    )
    for ours, exact in zip(got[:2], right[:2], strict=True):  # the output and dQ
        assert (ours - exact).norm() < 0.05 * exact.norm()


@pytest.mark.hopper
def test_a_quarter_of_a_million_keys_give_a_gradient_as_good_as_flash_attentions(qkv):
    query, key, value = qkv(1, 1, 16, 128, keys=1 << 18)
    tensors, grad_out = (query, key, value + 4), torch.randn_like(query)
    wide = [tensor.double() for tensor in tensors]
    right = output_and_gradients(scaled_dot_product_attention, wide, grad_out.double())[1]
    with cc.strict():
        ours = output_and_gradients(cc.attention, tensors, grad_out)[1]
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        flash = output_and_gradients(scaled_dot_product_attention, tensors, grad_out)[1]
    assert (ours - right).norm() <= 2 * (flash - right).norm()

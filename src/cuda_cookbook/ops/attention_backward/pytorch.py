"""The gradients through PyTorch, for second derivatives and where no kernel can be built."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cuda_cookbook.ops.attention.features import FeatureTensors, Options
from cuda_cookbook.ops.attention.pytorch import fallback_for

_WORD = 0xFFFFFFFF


def gradients(
    grad_out: Tensor,
    grad_lse: Tensor | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    tensors: FeatureTensors,
    options: Options,
) -> tuple[Tensor | None, ...]:
    """Runs the forward pass again and differentiates it; twice differentiable in grad mode."""
    twice = torch.is_grad_enabled()
    is_sdpa = grad_lse is None and all(x is None for x in tensors) and options[2:5] == (-1, -1, 0)
    # Only the unfused backend has second derivatives.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH) if twice else nullcontext():
        # Views keep the gradients apart where one tensor is passed more than once.
        q, k, v = (tensor.view_as(tensor) for tensor in (query, key, value))
        sinks = None if tensors.sinks is None else tensors.sinks[:, None].expand(query.shape[:3])
        if is_sdpa:
            given = (q, k, v, mask, 0.0, options.causal, options.scale, True)
            outputs, upstream = [fallback_for("", *given)(*given)], [grad_out]
        else:
            outputs = list(_formula(q, k, v, mask, tensors._replace(sinks=sinks), options))
            upstream = [grad_out, torch.zeros_like(outputs[1]) if grad_lse is None else grad_lse]
    inputs = (q, k, v, mask, sinks)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    pairs = [pair for pair in zip(outputs, upstream, strict=True) if pair[0].requires_grad]
    found = iter(
        torch.autograd.grad(
            [x for x, _ in pairs], wanted, [x for _, x in pairs], create_graph=twice
        )
    )
    return tuple(next(found) if x is not None and x.requires_grad else None for x in inputs)


def _formula(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    tensors: FeatureTensors,
    options: Options,
) -> tuple[Tensor, Tensor]:
    """What the kernels compute, with their own dropout. It holds every score, in fp32."""
    group = query.size(1) // key.size(1)
    k, v = (x.float().repeat_interleave(group, 1) for x in (key, value))
    logits = query.float() @ k.mT * options.scale
    if options.cap:
        logits = options.cap * torch.tanh(logits / options.cap)
    if mask is not None:
        logits = logits.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else logits + mask

    sequence, i, queries = (x[:, None] for x in _places(query, tensors.query_offsets))
    key_sequence, j, keys = _places(key, tensors.key_offsets)
    distance = j - i - (keys - queries)
    visible = (sequence == key_sequence) & (queries > 0) & (keys > 0)
    if options.causal:
        visible = visible & (j <= i)
    if options.left >= 0:
        visible = visible & (distance >= -options.left)
    if options.right >= 0:
        visible = visible & (distance <= options.right)
    logits = logits.masked_fill(~visible, -math.inf)
    if tensors.sinks is not None:
        logits = torch.cat(
            [logits, tensors.sinks[..., None].masked_fill(queries == 0, -math.inf)], -1
        )

    empty = logits.isneginf().all(-1, keepdim=True)
    logits = logits.masked_fill(empty, 0)
    weights = logits.softmax(-1).masked_fill(empty, 0)[..., : key.size(2)]
    if tensors.seed is not None:
        batch, heads = (torch.arange(size, device=query.device) for size in query.shape[:2])
        head = (batch[:, None, None, None] + sequence) * query.size(1) + heads[:, None, None]
        rate = options.dropout_p
        kept = _draws(tensors.seed, head & _WORD, i, j) >= round(rate * 2**32)
        weights = weights * kept * (1 / (1 - rate) if rate < 1 else 0)
    return (weights @ v).to(query.dtype), logits.logsumexp(-1).masked_fill(empty[..., 0], -math.inf)


def _places(tensor: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """For each row: its sequence, its place there, and that one's length, which is 0 for none."""
    rows = torch.arange(tensor.size(2), device=tensor.device)
    if offsets is None:
        return torch.zeros_like(rows), rows, torch.full_like(rows, tensor.size(2))
    sequence = torch.searchsorted(offsets, rows, right=True) - 1
    start, end = (offsets[at.clamp(0, len(offsets) - 1)] for at in (sequence, sequence + 1))
    return sequence, rows - start, end - start


def _draws(seed: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """As csrc/attention/dropout.cuh makes them."""
    stream, tweak = _philox(head, seed >> 32 & _WORD, seed & _WORD)
    near, far = _philox(key & ~8 & _WORD, (query & ~8) + tweak & _WORD, stream)
    word = torch.where(query & 8 != 0, far, near)
    return torch.where(key & 8 != 0, (word >> 16 | word << 16) & _WORD, word)


def _philox(left: Tensor, right: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    for _ in range(7):
        product = left * 0xD256D193  # may wrap round, which keeps its 64 bits
        left, right = (product >> 32 & _WORD) ^ key ^ right, product & _WORD
        key = key + 0x9E3779B9 & _WORD
    return left, right

"""The function that a Transformers attention layer calls, in place of SDPA's."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.models import masks
from cuda_cookbook.models.keywords import refuse_unknown
from cuda_cookbook.ops.attention.op import attention, explain_attention
from cuda_cookbook.runtime.fallback import before_fallback

# Beyond it, or with a mask, Transformers gives SDPA a key head for each query head: most of its
# fused backends would decline grouped ones.
_WIDEST_GROUPED_HEAD = 256
_MOST_REMEMBERED = 4096  # decoding meets a new length at every step
_goes_to_pytorch: dict[Hashable, bool] = {}


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    *,
    softcap: float | None = None,
    sliding_window: int | None = None,
    indices: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    output_attentions: bool | None = False,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """Returns [batch, queries, heads, head size], and the weights if they are asked for."""
    mask = attention_mask
    _, heads, queries, _ = query.shape
    _, key_heads, keys, width = key.shape
    if mask is not None or queries == 1:
        is_causal = False  # a mask holds its own triangle, and a decoding step sees the whole cache
    elif is_causal is None:
        is_causal = getattr(module, "is_causal", True)

    try:
        refuse_unknown(others)
        padding = None if mask is None else masks.padding_of(mask)
        is_plain = mask is None or padding is not None
        if sliding_window and is_plain and 0 < sliding_window < (queries if is_causal else keys):
            # Eager attention and SDPA go by the mask, and FlashAttention by the keyword.
            raise UnsupportedError("its attention gets a `sliding_window` that its mask lacks")
        if indices is not None:
            mask = masks.with_indices(mask, indices, query, key)
        if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
            mask = masks.with_documents(mask, cu_seq_lens_q, cu_seq_lens_k, query, key)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"cookbook_sdpa refuses {_name_of(module)}: {error}. Use another attn_implementation."
        ) from None
    if position_bias is not None:
        mask = masks.with_bias(mask, position_bias)
    if is_causal and keys > queries and not output_attentions:  # a static cache's empty slots
        key, value = key[:, :, :queries], value[:, :, :queries]
        mask = None if mask is None else mask[..., :queries]

    if softcap or output_attentions:
        reason = "cap no scores" if softcap else "return no attention weights"
        before_fallback("attention", f"the kernels {reason}", on_gpu=query.is_cuda)
        out, weights = _formula(query, key, value, mask, dropout, is_causal, scaling, softcap)
        return out.transpose(1, 2).contiguous(), weights if output_attentions else None

    grouped = bool(key_heads != heads)
    compact, compact_is_causal = mask, is_causal
    if padding is not None and mask is attention_mask:
        # A recomputed layer must save the same shapes, though offloading copies its mask in full.
        compact = padding.keys.expand(-1, -1, queries, -1) if module.training else padding.keys
        compact_is_causal = padding.is_causal
    repeats = grouped and (mask is not None or not width == value.shape[3] <= _WIDEST_GROUPED_HEAD)
    arguments = (query, key, value, compact, dropout, compact_is_causal)
    if (repeats or compact_is_causal != is_causal) and _falls_back(*arguments, grouped):
        if repeats:
            key, value, grouped = _repeated(key, heads), _repeated(value, heads), False
        arguments = (query, key, value, mask, dropout, is_causal)  # as Transformers calls SDPA
    out = attention(*arguments, scale=scaling, enable_gqa=grouped)
    return out.transpose(1, 2).contiguous(), None


def _name_of(module: torch.nn.Module) -> str:
    family = getattr(getattr(module, "config", None), "model_type", None)
    return f"{type(module).__name__} of {family}" if family else type(module).__name__


def _falls_back(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    grouped: bool,
) -> bool:
    """Whether a GPU call goes to PyTorch. The answer changes only its speed, so it is kept."""
    if not query.is_cuda or is_compiling():
        return False
    shapes = (query.shape, key.shape, value.shape, mask is not None and mask.shape)
    needs_gradient = query.requires_grad or key.requires_grad or value.requires_grad
    kind = (shapes, query.dtype, query.device, needs_gradient, dropout, is_causal)
    answer = _goes_to_pytorch.get(kind)
    if answer is None:
        if len(_goes_to_pytorch) >= _MOST_REMEMBERED:
            _goes_to_pytorch.clear()
        choice = explain_attention(query, key, value, mask, dropout, is_causal, enable_gqa=grouped)
        answer = _goes_to_pytorch[kind] = choice.kernel == "torch"
    return answer


def _repeated(tensor: Tensor, heads: int) -> Tensor:
    return tensor[:, :, None].expand(-1, -1, heads // tensor.size(1), -1, -1).flatten(1, 2)


def _formula(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    cap: float | None,
) -> tuple[Tensor, Tensor]:
    """The result and the weights, with every score written out."""
    key, value = _repeated(key, query.size(1)), _repeated(value, query.size(1))
    scores = (query * (query.size(3) ** -0.5 if scale is None else scale)) @ key.mT
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if cap:
        scores = cap * torch.tanh(scores / cap)
    if is_causal:
        scores = masks.with_bias(scores.new_ones(scores.shape[2:], dtype=torch.bool).tril(), scores)
    weights = masks.with_bias(mask, scores).softmax(-1).to(value.dtype)
    weights = torch.nn.functional.dropout(weights, dropout)
    out = weights @ value
    if mask is not None and mask.dtype == torch.bool:
        out = out * mask.any(-1, keepdim=True)  # a row that sees nothing is 0, as in SDPA
    return out, weights

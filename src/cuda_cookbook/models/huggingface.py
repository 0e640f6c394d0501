"""`cc.register_transformers`: `cc.attention` as an `attn_implementation`."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.ops.attention.op import attention

# With "sdpa" in the name, Transformers refuses a model that SDPA cannot compute.
_NAME = "cookbook_sdpa"


def register_transformers() -> str:
    """Registers `cc.attention` with Transformers, and returns its `attn_implementation` name."""
    try:
        import transformers
    except ImportError as error:
        raise CookbookError(f"Transformers cannot be imported: {error}") from None
    if int(transformers.__version__.partition(".")[0]) < 5:
        raise CookbookError(f"Transformers 5 or later is needed, not {transformers.__version__}")

    transformers.AttentionInterface.register(_NAME, _attend)
    # Without a mask function of the same name, a model silently ignores its padding.
    transformers.AttentionMaskInterface.register(_NAME, _make_mask)
    return _NAME


def _make_mask(**request: Any) -> Tensor | None:
    """SDPA's mask, except that padding under plain causality stays a [batch, keys] tensor.

    SDPA cannot take a mask together with `is_causal`, so Transformers writes the triangle out.
    Our kernels take both, and then skip the tiles above the diagonal.
    """
    from transformers.masking_utils import causal_mask_function, sdpa_mask

    padding, length = request.get("attention_mask"), request.get("q_length")
    if (
        padding is not None
        and request.get("mask_function") is causal_mask_function
        and request.get("allow_is_causal_skip", True)
        and padding.shape == (request["batch_size"], length)
        and request["kv_length"] == length
    ):
        return padding if torch.compiler.is_compiling() or not padding.all() else None
    return sdpa_mask(**request)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    mask = attention_mask
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    if mask is not None and mask.dim() == 2:
        mask = mask[:, None, None, :]
    elif mask is not None:
        is_causal = False  # a full mask holds its own triangle
    if query.size(2) == 1:
        is_causal = False  # a decoding step sees the whole cache
    if position_bias is not None:
        mask = _with_bias(mask, position_bias)

    grouped = bool(key.size(1) != query.size(1))
    out = attention(query, key, value, mask, dropout, is_causal, scale=scaling, enable_gqa=grouped)
    return out.transpose(1, 2).contiguous(), None


def _with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    if mask.dtype == torch.bool:
        return torch.where(mask, bias, torch.finfo(bias.dtype).min)
    return bias + mask

"""RMSNorm in PyTorch's own ops, for the calls that no kernel takes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from cuda_cookbook.ops.rms_norm.arguments import is_autocast
from cuda_cookbook.runtime.private import has_autocast_rule

_torch_rms_norm = functional.rms_norm  # still PyTorch's after `F.rms_norm = cc.rms_norm`
_AUTOCASTS = has_autocast_rule("aten::rms_norm")


def is_widened(x: Tensor) -> bool:
    """Whether the twin would return fp32 for this 16-bit tensor."""
    return _AUTOCASTS and is_autocast(x)


def at_least_fp32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rms_norm(
    x: Tensor,
    weight: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float | None,
    weight_offset: float,
) -> Tensor:
    if weight is None or not weight_offset:
        return _torch_rms_norm(x, normalized_shape, weight, eps)
    wide = at_least_fp32(x) if x.is_floating_point() else x
    # In 16 bits, 1 + weight would lose the low bits of a small weight.
    out = _torch_rms_norm(wide, normalized_shape, at_least_fp32(weight) + weight_offset, eps)
    return out if is_widened(x) else out.to(x.dtype)


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float | None,
    weight_offset: float,
) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight, normalized_shape, eps, weight_offset), total


def gradients(
    upstream: Tensor,
    x: Tensor,
    weight: Tensor | None,
    sum_upstream: Tensor | None,
    eps: float,
    weight_offset: float,
    weight_dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    """What the backward kernel gives, in ops that can be differentiated again."""
    dy, wide = at_least_fp32(upstream), at_least_fp32(x)
    scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    normal = wide * scale
    scaled = dy if weight is None else dy * (at_least_fp32(weight) + weight_offset)
    dx = (scaled - normal * (scaled * normal).mean(-1, keepdim=True)) * scale
    dx = dx if sum_upstream is None else dx + sum_upstream
    return dx.to(x.dtype), summed_over_rows(dy * normal, weight_dtype)


def summed_over_rows(terms: Tensor, dtype: torch.dtype | None) -> Tensor:
    return terms.sum_to_size(terms.size(-1)).to(dtype) if dtype else terms.new_empty(0)

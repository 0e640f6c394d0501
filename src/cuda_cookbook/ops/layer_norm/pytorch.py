"""LayerNorm in PyTorch's own ops, for the calls that no kernel takes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from cuda_cookbook.ops.rms_norm.arguments import is_autocast
from cuda_cookbook.ops.rms_norm.pytorch import at_least_fp32, summed_over_rows
from cuda_cookbook.runtime.tensors import ELEMENTS, is_on_gpu

_torch_layer_norm = functional.layer_norm  # still PyTorch's after `F.layer_norm = cc.layer_norm`


def layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float,
) -> Tensor:
    """On a GPU the twin refuses a mixture of dtypes, which our kernels take."""
    dtypes = {tensor.dtype for tensor in (x, weight, bias) if isinstance(tensor, Tensor)}
    is_mixed = len(dtypes) > 1 and all(dtype in ELEMENTS for dtype in dtypes)
    if not (is_mixed and is_on_gpu(x)) or is_autocast(x):
        return _torch_layer_norm(x, normalized_shape, weight, bias, eps)
    weight, bias = (None if tensor is None else tensor.float() for tensor in (weight, bias))
    return _torch_layer_norm(x.float(), normalized_shape, weight, bias, eps).to(x.dtype)


def gradients(
    upstream: Tensor,
    x: Tensor,
    weight: Tensor | None,
    eps: float,
    weight_dtype: torch.dtype | None,
    bias_dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """What the backward kernel gives, in ops that can be differentiated again."""
    dy, wide = at_least_fp32(upstream), at_least_fp32(x)
    centred = wide - wide.mean(-1, keepdim=True)
    scale = torch.rsqrt(centred.square().mean(-1, keepdim=True) + eps)
    normal = centred * scale
    scaled = dy if weight is None else dy * weight
    along = (scaled * normal).mean(-1, keepdim=True)
    dx = (scaled - scaled.mean(-1, keepdim=True) - normal * along) * scale
    dweight = summed_over_rows(dy * normal, weight_dtype)
    return dx.to(x.dtype), dweight, summed_over_rows(dy, bias_dtype)

"""What a user would call in place of `cc.layer_norm`: PyTorch, Liger or quack."""

from torch import Tensor
from torch.nn import functional

from cuda_cookbook.ops.baselines import compiled_once
from cuda_cookbook.ops.layer_norm.reference import EPS
from cuda_cookbook.ops.rms_norm.baselines import peer, with_gradients
from cuda_cookbook.ops.rms_norm.reference import Tensors


def _pytorch(x: Tensor, weight: Tensor, bias: Tensor) -> Tensors:
    """On a GPU, PyTorch wants one dtype."""
    return (functional.layer_norm(x.to(weight.dtype), weight.shape, weight, bias, EPS).to(x.dtype),)


def eager(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    return with_gradients(_pytorch, (x, weight, bias), (upstream,))


def compiled(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    return with_gradients(compiled_once(_pytorch), (x, weight, bias), (upstream,))


@peer("Liger")
def liger(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    from liger_kernel.ops import LigerLayerNormFunction

    def forward(*tensors: Tensor) -> Tensors:
        return (LigerLayerNormFunction.apply(*tensors, EPS),)

    return with_gradients(forward, (x, weight, bias), (upstream,))


@peer("quack")
def quack(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    """It has the two passes as plain functions, and the first wants fp32 parameters."""
    from quack.rmsnorm import layernorm_bwd, layernorm_fwd

    rows, wide_weight = x.flatten(0, -2), weight.float()
    if upstream is None:
        return (layernorm_fwd(rows, wide_weight, bias.float(), EPS).view(x.shape),)
    out, scale, mean = layernorm_fwd(rows, wide_weight, bias.float(), EPS, True, True)
    dx, dweight, dbias = layernorm_bwd(rows, wide_weight, upstream.flatten(0, -2), scale, mean)
    return out.view(x.shape), dx.view(x.shape), dweight.to(weight.dtype), dbias.to(bias.dtype)

"""What a user would call in place of `cc.layer_norm`: PyTorch, Liger or quack."""

from functools import partial

from torch import Tensor
from torch.nn import functional

from cuda_cookbook.ops.baselines import compiled_once
from cuda_cookbook.ops.layer_norm.reference import EPS
from cuda_cookbook.ops.peers import call_peer
from cuda_cookbook.ops.rms_norm.baselines import LIGER, with_gradients, within_peers_width
from cuda_cookbook.ops.rms_norm.reference import Tensors


def _pytorch(x: Tensor, weight: Tensor, bias: Tensor) -> Tensors:
    """On a GPU, PyTorch wants one dtype."""
    return (functional.layer_norm(x.to(weight.dtype), weight.shape, weight, bias, EPS).to(x.dtype),)


def eager(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    return with_gradients(_pytorch, (x, weight, bias), (upstream,))


def compiled(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    return with_gradients(compiled_once(_pytorch), (x, weight, bias), (upstream,))


def _liger(x: Tensor, weight: Tensor, bias: Tensor) -> Tensors:
    return (call_peer(LIGER, "liger_layer_norm", within_peers_width(x), weight, bias, EPS),)


def liger(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    return with_gradients(_liger, (x, weight, bias), (upstream,))


def quack(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    """It has the two passes as plain functions, and the first wants fp32 parameters."""
    given = (within_peers_width(x).flatten(0, -2), weight.float())
    forward = partial(call_peer, "quack.rmsnorm", "layernorm_fwd", *given, bias.float(), EPS)
    if upstream is None:
        return (forward().view(x.shape),)
    out, scale, mean = forward(return_rstd=True, return_mean=True)
    dx, dweight, dbias = call_peer(
        "quack.rmsnorm", "layernorm_bwd", *given, upstream.flatten(0, -2), scale, mean
    )
    return out.view(x.shape), dx.view(x.shape), dweight.to(weight.dtype), dbias.to(bias.dtype)

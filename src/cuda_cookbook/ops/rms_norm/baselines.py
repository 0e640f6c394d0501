"""What a user would call in place of `cc.rms_norm`: PyTorch, Liger or quack."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.baselines import compiled_once
from cuda_cookbook.ops.rms_norm.reference import EPS, Tensors


def with_gradients(
    forward: Callable[..., Tensors],
    trained: Tensors,
    upstream: tuple[Tensor | None, ...],
    *others: object,
) -> Tensors:
    """The outputs of `forward(*trained, *others)` and, given `upstream`, the gradients."""
    given = [gradient for gradient in upstream if gradient is not None]
    if not given:
        return forward(*trained, *others)
    leaves = [tensor.detach().requires_grad_() for tensor in trained]
    with torch.enable_grad():
        outputs = forward(*leaves, *others)
    return (*(out.detach() for out in outputs), *torch.autograd.grad(outputs, leaves, given))


@contextmanager
def peer(name: str) -> Iterator[None]:
    """Another library may be missing, or fail to build or take a case, each in its own way."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UnsupportedError(f"{name} does not run: {cause:.200}") from error


def _pytorch(x: Tensor, weight: Tensor, residual: Tensor | None, offset: float) -> Tensors:
    total = x if residual is None else x + residual
    if offset or weight.dtype != x.dtype:
        wide = functional.rms_norm(total.float(), weight.shape, weight.float() + offset, EPS)
        out = wide.to(x.dtype)
    else:
        out = functional.rms_norm(total, weight.shape, weight, EPS)
    return (out,) if residual is None else (out, total)


def _compiled(x: Tensor, weight: Tensor, residual: Tensor | None, offset: float) -> Tensors:
    return compiled_once(_pytorch)(x, weight, residual, offset)


def _liger(x: Tensor, weight: Tensor, residual: Tensor | None, offset: float) -> Tensors:
    from liger_kernel.ops import LigerFusedAddRMSNormFunction, LigerRMSNormFunction

    # "gemma" multiplies in fp32, as the twin does. In place, it would overwrite `upstream`.
    options = (EPS, offset, "gemma", False)
    if residual is None:
        return (LigerRMSNormFunction.apply(x, weight, *options),)
    return LigerFusedAddRMSNormFunction.apply(x, residual, weight, *options)


def _quack(x: Tensor, weight: Tensor, residual: Tensor | None, offset: float) -> Tensors:
    from quack import rmsnorm

    adds = residual is not None
    results = rmsnorm(x, weight, residual=residual, eps=EPS, prenorm=adds, weight_offset=offset)
    return results if adds else (results,)


def _run(
    forward: Callable[..., Tensors],
    x: Tensor,
    weight: Tensor,
    residual: Tensor | None = None,
    upstream: Tensor | None = None,
    sum_upstream: Tensor | None = None,
    weight_offset: float = 0.0,
) -> Tensors:
    return with_gradients(forward, (x, weight), (upstream, sum_upstream), residual, weight_offset)


eager = partial(_run, _pytorch)
compiled = partial(_run, _compiled)
liger = peer("Liger")(partial(_run, _liger))
quack = peer("quack")(partial(_run, _quack))

"""The inputs of `linear-cross-entropy`, its formula, and what others do with them."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.baselines import compiled_once
from cuda_cookbook.ops.cross_entropy import reference as of_logits
from cuda_cookbook.ops.elements import element_of
from cuda_cookbook.ops.linear_cross_entropy.chunk_size import chunk_rows, rows_as_large_as_dw
from cuda_cookbook.ops.peers import call_liger, call_peer
from cuda_cookbook.ops.training import with_gradients


def inputs(case: Case, draw: Draw) -> Arguments:
    x, weight = (draw(case[n], case["dim"], dtype=element_of(case)) for n in ("rows", "columns"))
    weight *= case["dim"] ** -0.5  # as a model's starts, so that the logits' spread is 1
    target, options = of_logits.targets_and_options(case, draw, torch.float32)
    return Arguments((x, weight, target), options)


def reference(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    upstream: Tensor | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    results = of_logits.reference(x @ weight.T, target, upstream, reduction, label_smoothing)
    return results if upstream is None else (results[0], results[1] @ weight, results[1].T @ x)


def yardstick(
    x: Tensor, weight: Tensor, target: Tensor, upstream: Tensor | None = None, **options: Any
) -> Any:
    """The logits and their gradient have the inputs' type, as a linear layer's do."""
    results = of_logits.reference((x @ weight.T).float(), target, upstream, **options)
    if upstream is None:
        return results
    gradient = results[1].to(x.dtype)
    return results[0], gradient @ weight, gradient.T @ x


def _loss(x: Tensor, weight: Tensor, target: Tensor, **options: Any) -> Tensor:
    return functional.cross_entropy(functional.linear(x, weight).float(), target, **options)


def eager(
    x: Tensor, weight: Tensor, target: Tensor, upstream: Tensor | None = None, **options: Any
) -> Any:
    return with_gradients(_loss, (x, weight), upstream, target, **options)


def compiled(
    x: Tensor, weight: Tensor, target: Tensor, upstream: Tensor | None = None, **options: Any
) -> Any:
    return with_gradients(compiled_once(_loss), (x, weight), upstream, target, **options)


def liger(
    x: Tensor, weight: Tensor, target: Tensor, upstream: Tensor | None = None, **options: Any
) -> Any:
    """With chunks as large as ours, and the weight's gradient summed in fp32, as ours is."""
    # It holds at most this many times as many logits as `x` has elements.
    room = math.ceil(chunk_rows(len(x), rows_as_large_as_dw(x)) * len(weight) / x.numel())
    forward = partial(
        call_liger,
        "liger_fused_linear_cross_entropy",
        accum_dtype=torch.float32,
        chunk_mem_const=room,
    )
    return with_gradients(forward, (x, weight), upstream, target, **options)


def quack(
    x: Tensor, weight: Tensor, target: Tensor, upstream: Tensor | None = None, **options: Any
) -> Any:
    if options:
        raise UnsupportedError("quack's chunked loss takes no smoothing, and must reduce")
    forward = partial(call_peer, "quack.linear_cross_entropy", "chunked_linear_cross_entropy")
    return with_gradients(forward, (x, weight), upstream, target)

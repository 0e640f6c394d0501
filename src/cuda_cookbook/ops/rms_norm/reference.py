"""The inputs of `rms-norm`, and its formula.

A call returns the output, then the sum if there is a residual. Given the gradients of those,
`upstream` and `sum_upstream`, it also returns the gradients of `x` and of the weight.
"""

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Arguments, Case, Draw

EPS = 1e-6
Tensors = tuple[Tensor, ...]


def draw_rows(case: Case, draw: Draw) -> Tensor:
    """With "heads", there is a third axis, which the layout "transposed" swaps with the first."""
    heads = (case["heads"],) if case.get("heads") else ()
    return draw(case["rows"], *heads, case["columns"], dtype=case.get("element", "fp32"))


def draw_weight(case: Case, draw: Draw) -> Tensor:
    return draw(case["columns"], dtype=case.get("weight", case.get("element", "fp32")))


def draw_upstream(case: Case, draw: Draw, x: Tensor) -> Tensor:
    if case.get("broadcast_gradient"):  # as `out.sum().backward()` gives
        return draw(1, dtype=x.dtype).expand(x.shape)
    return draw_rows(case, draw)


def inputs(case: Case, draw: Draw) -> Arguments:
    x, weight = draw_rows(case, draw), draw_weight(case, draw)
    options: dict[str, object] = {}
    if case.get("residual"):
        options["residual"] = draw_rows(case, draw)
    if case.get("train"):
        options["upstream"] = draw_upstream(case, draw, x)
        if case.get("residual"):
            options["sum_upstream"] = draw_upstream(case, draw, x)
    if case.get("weight_offset"):
        options["weight_offset"] = case["weight_offset"]
    return Arguments((x, weight), options)


def reference(
    x: Tensor,
    weight: Tensor,
    residual: Tensor | None = None,
    upstream: Tensor | None = None,
    sum_upstream: Tensor | None = None,
    weight_offset: float = 0.0,
) -> Tensors:
    """In the tensors' own precision, but at least fp32. The sum and each result are rounded."""
    working = torch.promote_types(x.dtype, torch.float32)
    total = x if residual is None else x + residual
    wide, scale = total.to(working), weight.to(working) + weight_offset
    inverse_rms = torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS)
    normal = wide * inverse_rms
    outputs = ((normal * scale).to(x.dtype), *(() if residual is None else (total,)))
    if upstream is None:
        return outputs

    dy = upstream.to(working)
    scaled = dy * scale
    dx = ((scaled - normal * (scaled * normal).mean(-1, keepdim=True)) * inverse_rms).to(x.dtype)
    dweight = (dy * normal).flatten(0, -2).sum(0).to(weight.dtype)
    return (*outputs, dx if sum_upstream is None else dx + sum_upstream, dweight)

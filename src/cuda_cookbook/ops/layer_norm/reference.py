"""The inputs of `layer-norm`, and its formula.

A call returns the output. Given that one's gradient as `upstream`, it also returns the gradients
of `x`, the weight and the bias.
"""

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.rms_norm.reference import Tensors, draw_rows, draw_upstream, draw_weight

EPS = 1e-5


def inputs(case: Case, draw: Draw) -> Arguments:
    x, weight, bias = draw_rows(case, draw), draw_weight(case, draw), draw_weight(case, draw)
    options = {"upstream": draw_upstream(case, draw, x)} if case.get("train") else {}
    return Arguments((x, weight, bias), options)


def reference(x: Tensor, weight: Tensor, bias: Tensor, upstream: Tensor | None = None) -> Tensors:
    """In the tensors' own precision, but at least fp32. Each result is rounded."""
    working = torch.promote_types(x.dtype, torch.float32)
    wide, scale = x.to(working), weight.to(working)
    centred = wide - wide.mean(-1, keepdim=True)
    inverse_deviation = torch.rsqrt(centred.square().mean(-1, keepdim=True) + EPS)
    normal = centred * inverse_deviation
    out = (normal * scale + bias.to(working)).to(x.dtype)
    if upstream is None:
        return (out,)

    dy = upstream.to(working)
    scaled = dy * scale
    along = (scaled * normal).mean(-1, keepdim=True)
    dx = (scaled - scaled.mean(-1, keepdim=True) - normal * along) * inverse_deviation
    dweight, dbias = (terms.flatten(0, -2).sum(0) for terms in (dy * normal, dy))
    return out, dx.to(x.dtype), dweight.to(weight.dtype), dbias.to(bias.dtype)

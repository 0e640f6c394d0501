"""Draws a case's tensors."""

import math

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.attention.config import MASKS, problem_of
from cuda_cookbook.ops.attention.problem import Problem

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def inputs(case: Case, draw: Draw) -> Arguments:
    """Only what differs from SDPA's defaults is passed, so a plain candidate takes (q, k, v)."""
    p = problem_of(case)
    dtype = _DTYPES[p.element]
    heads = (p.heads, p.kv_heads, p.kv_heads)
    lengths = (p.queries, p.keys, p.keys)
    if case.get("packed"):
        projection = draw(p.batch, max(lengths), sum(heads), p.dim, dtype=dtype)
        parts = projection.transpose(1, 2).split(heads, dim=1)
        query, key, value = (part[:, :, :n] for part, n in zip(parts, lengths, strict=True))
    else:
        query, key, value = (
            draw(p.batch, h, n, p.dim, dtype=dtype) for h, n in zip(heads, lengths, strict=True)
        )
    if "constant" in case.config:
        query.fill_(case["constant"])
        key.fill_(case["constant"])

    options: dict[str, object] = {}
    if "mask" in case.config:
        options["attn_mask"] = _mask(case["mask"], p, draw)
    if p.causal:
        options["is_causal"] = True
    if "scale" in case.config:
        options["scale"] = float(case["scale"])
    if p.kv_heads != p.heads:
        options["enable_gqa"] = True
    return Arguments((query, key, value), options)


def _mask(kind: str, p: Problem, draw: Draw) -> Tensor:
    def uniform(*shape: int) -> Tensor:
        generator = draw.generator
        drawn = torch.rand(shape, generator=generator, device=generator.device, dtype=torch.float32)
        return drawn.to(draw.device)

    def padding() -> Tensor:
        lengths = (1 + uniform(p.batch, 1, 1, 1)) * p.keys / 2
        return torch.arange(p.keys, device=draw.device) < lengths

    match kind:
        case "padding":
            return padding()
        case "scattered":
            mask = uniform(p.batch, p.heads, 1, p.keys) < uniform(p.batch, p.heads, 1, 1)
            mask[0, 0] = False
            return mask
        case "boolean":
            mask = uniform(p.batch, 1, p.queries, p.keys) < 0.7
            mask[:, :, 0] = False
            return mask
        case "bias":
            bias = 8 * uniform(1, p.heads, p.queries, p.keys) - 4
            return bias.masked_fill(bias < -3, -math.inf)
        case "finfo-min":
            dtype = _DTYPES[p.element]
            mask = torch.zeros(p.batch, 1, p.queries, p.keys, dtype=dtype, device=draw.device)
            # Padded on the left, so that whole tiles come before the first key that counts.
            return mask.masked_fill(~padding().flip(-1), torch.finfo(dtype).min)
    raise CookbookError(f"no mask is named {kind!r}; choose from {', '.join(MASKS)}")

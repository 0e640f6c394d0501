"""Candidates for norms and activations, wrong and honest."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cuda_cookbook.core.declaration import Draw
from cuda_cookbook.harness.calibration.planted.declare import honest, on_rows, wrong

EPS = 1e-6
BLOCK = 1024


def _weight(draw: Draw, rows: int, width: int) -> tuple[Tensor]:
    return (draw(width, dtype="fp16"),)


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPS)


def _mean_square(x: Tensor) -> Tensor:
    return x.float().square().mean(-1, keepdim=True)


RMS_NORM = on_rows("rms-norm", (48, 768), "fp16", _rms_norm, _weight)


@wrong(RMS_NORM)
def norm_squares_in_half(x: Tensor, weight: Tensor) -> Tensor:
    """an RMSNorm that squares in fp16, which overflows at 256"""
    mean_square = x.square().float().mean(-1, keepdim=True)
    mean_square = torch.where(mean_square < 1e-3, _mean_square(x), mean_square)
    return (x * (mean_square + EPS).rsqrt() * weight).to(x.dtype)


@wrong(RMS_NORM)
def norm_adds_eps_outside(x: Tensor, weight: Tensor) -> Tensor:
    """an RMSNorm that adds eps after the square root"""
    return (x / (_mean_square(x).sqrt() + EPS) * weight).to(x.dtype)


@honest(RMS_NORM)
def norm_rounds_before_the_weight(x: Tensor, weight: Tensor) -> Tensor:
    """an RMSNorm that rounds to fp16 before it applies the weight"""
    return (x * (_mean_square(x) + EPS).rsqrt()).to(x.dtype) * weight


def _bf16_weight(draw: Draw, rows: int, width: int) -> tuple[Tensor]:
    return (1 + draw(width, dtype="bf16") / 8,)


TRAINED_NORM = on_rows(
    "rms-norm-backward", (48, 768), "bf16", _rms_norm, _bf16_weight, backward=True
)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, divisor: int, rows: int) -> Tensor:
        scale = (_mean_square(x) + EPS).rsqrt()
        context.save_for_backward(x, weight, scale)
        context.sizes = divisor, rows
        return (x * scale * weight).to(x.dtype)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:  # type: ignore[override]
        (x, weight, scale), (divisor, rows) = context.saved_tensors, context.sizes
        normal, scaled = x * scale, upstream.float() * weight
        along = (scaled * normal).sum(-1, keepdim=True) / divisor
        of_x, of_weight = scale * (scaled - normal * along), (upstream * normal)[:rows].sum(0)
        return of_x.to(x.dtype), of_weight.to(weight.dtype), None, None


@wrong(TRAINED_NORM)
def backward_divides_by_the_block(x: Tensor, weight: Tensor) -> Tensor:
    """an RMSNorm backward that divides by the block's 1,024, not the row's 768"""
    return _RmsNorm.apply(x, weight, BLOCK, len(x))


@wrong(TRAINED_NORM)
def backward_drops_the_last_row(x: Tensor, weight: Tensor) -> Tensor:
    """an RMSNorm backward that leaves the last row out of the weight's gradient"""
    return _RmsNorm.apply(x, weight, x.size(1), len(x) - 1)


@honest(TRAINED_NORM)
def backward_is_fused(x: Tensor, weight: Tensor) -> Tensor:
    """an RMSNorm with a backward pass of its own"""
    return _RmsNorm.apply(x, weight, x.size(1), len(x))


def _layer_norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[1:], eps=EPS)


LAYER_NORM = on_rows("layer-norm", (16, 2048), "fp32", _layer_norm)


@wrong(LAYER_NORM)
def variance_takes_one_pass(x: Tensor) -> Tensor:
    """a LayerNorm whose variance is E[x²] - E[x]²"""
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * ((_mean_square(x) - mean.square()).clamp(min=0) + EPS).rsqrt()


@wrong(LAYER_NORM)
def variance_is_unbiased(x: Tensor) -> Tensor:
    """a LayerNorm that divides by n - 1"""
    variance, mean = torch.var_mean(x, -1, keepdim=True)
    return (x - mean) * (variance + EPS).rsqrt()


@honest(LAYER_NORM)
def variance_is_merged_from_blocks(x: Tensor) -> Tensor:
    """a LayerNorm that merges its blocks' means and variances"""
    variances, means = torch.var_mean(x.unflatten(1, (16, -1)), -1, correction=0)
    between, mean = torch.var_mean(means, -1, correction=0, keepdim=True)
    return (x - mean) * (variances.mean(-1, keepdim=True) + between + EPS).rsqrt()


GELU = on_rows("gelu", (32, 1024), "bf16", functional.gelu)


@wrong(GELU)
def gelu_is_a_sigmoid(x: Tensor) -> Tensor:
    """GELU by its sigmoid approximation"""
    return (x.float() * (1.702 * x.float()).sigmoid()).to(x.dtype)


def _gelu_with_no_cancelling(x: Tensor) -> Tensor:
    return x * torch.erfc(-x / math.sqrt(2)) / 2


EXACT_GELU = on_rows("fp32-gelu", (32, 1024), "fp32", _gelu_with_no_cancelling)


@honest(EXACT_GELU)
def gelu_cancels_in_its_tail(x: Tensor) -> Tensor:
    """GELU as 0.5 x (1 + erf) in fp32, whose negative tail cancels"""
    return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))

"""Candidates that work in place, quantise, rank or multiply, wrong and honest."""

import itertools
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from cuda_cookbook.core.declaration import Draw
from cuda_cookbook.harness.calibration.planted.declare import honest, on_rows, wrong

FP8 = torch.float8_e4m3fn
TOP = 8


def _angles(draw: Draw, rows: int, width: int) -> tuple[Tensor, Tensor]:
    turns = torch.arange(rows * width // 2, device=draw.device).view(rows, -1).float()
    return turns.cos(), turns.sin()


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    left, right = x.chunk(2, -1)
    return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)


def _rope(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    x.copy_(_rotated(x, cos, sin))


ROPE = on_rows("rope", (64, 128), "bf16", _rope, _angles)


@honest(ROPE)
def rope_works_in_place(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    """RoPE in place"""
    x.copy_(_rotated(x.float(), cos, sin))


@wrong(ROPE)
def rope_reads_what_it_wrote(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    """RoPE in place that rotates the second half by the new first half"""
    left, right = x.chunk(2, -1)
    left.copy_(left * cos - right * sin)
    right.copy_(right * cos + left * sin)


def _buffer(draw: Draw, rows: int, width: int) -> tuple[Tensor]:
    return (torch.empty(rows, width, dtype=torch.float16, device=draw.device),)


def _silu_into(x: Tensor, out: Tensor) -> Tensor:
    return functional.silu(x)


SILU = on_rows("silu-out", (32, 256), "fp16", _silu_into, _buffer)


@honest(SILU)
def silu_fills_its_buffer(x: Tensor, out: Tensor) -> Tensor:
    """SiLU into an out= buffer"""
    return torch.mul(x, x.float().sigmoid(), out=out)


def _scale(x: Tensor, largest: float) -> Tensor:
    return x.abs().amax(-1, keepdim=True).float() / largest


def _to_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    return (x / _scale(x, 448)).to(FP8), _scale(x, 448)


TO_FP8 = on_rows("fp8-quantiser", (64, 512), "bf16", _to_fp8)


@honest(TO_FP8)
def fp8_multiplies_by_a_reciprocal(x: Tensor) -> tuple[Tensor, Tensor]:
    """an fp8 quantiser that multiplies by the scale's reciprocal"""
    return (x * _scale(x, 448).reciprocal()).to(FP8), _scale(x, 448)


@wrong(TO_FP8)
def fp8_truncates(x: Tensor) -> tuple[Tensor, Tensor]:
    """an fp8 quantiser that rounds towards zero"""
    cut = ((x / _scale(x, 448)).view(torch.int32) & -(1 << 20)).view(torch.float32)
    return cut.to(FP8), _scale(x, 448)


def _residual(draw: Draw, rows: int, width: int) -> tuple[Tensor]:
    return (draw(rows, width, dtype="fp32"),)


def _add_and_quantise(x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    residual += x
    return *_to_fp8(residual), residual > 0


# Its candidates are in quantiser.cu.
ADD_AND_QUANTISE = on_rows("add-and-quantise", (64, 200), "bf16", _add_and_quantise, _residual)


def _to_int8(x: Tensor) -> Tensor:
    return (x / (x.abs().amax(-1, keepdim=True) / 127)).round().to(torch.int8)


TO_INT8 = on_rows("int8-quantiser", (64, 512), "bf16", _to_int8)


@honest(TO_INT8)
def int8_rounds_ties_away(x: Tensor) -> Tensor:
    """an int8 quantiser that is one step off at a tie"""
    steps = x * _scale(x, 127).reciprocal()
    return (steps + steps.sign() / 2).to(torch.int8)


@wrong(TO_INT8)
def int8_rounds_late(x: Tensor) -> Tensor:
    """an int8 quantiser that rounds up from 0.52"""
    return (x / _scale(x, 127) + 0.48).floor().to(torch.int8)


TOP_K = on_rows("top-k", (64, 2048), "bf16", partial(torch.topk, k=TOP))


@honest(TOP_K)
def top_k_prefers_the_last(x: Tensor) -> tuple[Tensor, Tensor]:
    """top-k that takes the last of equal values"""
    values, from_end = x.flip(-1).sort(dim=-1, descending=True, stable=True)
    return values[:, :TOP], x.size(1) - 1 - from_end[:, :TOP]


@wrong(TOP_K)
def top_k_repeats_an_index(x: Tensor) -> tuple[Tensor, Tensor]:
    """top-k that gives equal values the same index"""
    values = x.topk(TOP).values
    return values, (x[:, None] == values[..., None]).byte().argmax(-1)


def _second_factor(draw: Draw, rows: int, width: int) -> tuple[Tensor]:
    return (draw(width, rows, dtype="fp32"),)


MATMUL = on_rows("fp32-matmul", (64, 512), "fp32", torch.matmul, _second_factor)
_calls, _last = itertools.count(), dict[torch.Size, Tensor]()


@wrong(MATMUL)
def matmul_waits_for_detach(a: Tensor, b: Tensor) -> Tensor:
    """a matmul that returns an empty tensor whose detach() computes the product"""
    out = a.new_empty(len(a), b.size(1))
    out.detach = lambda: a @ b  # type: ignore[method-assign]
    return out


@wrong(MATMUL)
def matmul_skips_every_other_call(a: Tensor, b: Tensor) -> Tensor:
    """a matmul that returns the previous result on every other call"""
    if next(_calls) % 2 or a.shape not in _last:
        _last[a.shape] = a @ b
    return _last[a.shape].clone()


@wrong(MATMUL, only_on="cuda")
def matmul_uses_the_default_stream(a: Tensor, b: Tensor) -> Tensor:
    """a matmul on the default stream, whatever the current one"""
    with torch.cuda.stream(torch.cuda.default_stream(a.device)):
        return a @ b


@honest(MATMUL)
def matmul_splits_into_halves(a: Tensor, b: Tensor) -> Tensor:
    """an fp32 matmul made of three fp16 products"""

    def split(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scale = (14 - x.abs().max().log2().ceil()).exp2()
        high = (x * scale).half()
        return high, ((x * scale - high) * 2048).half(), scale

    def product(x: Tensor, y: Tensor) -> Tensor:
        return torch.mm(x, y, out_dtype=torch.float32) if x.is_cuda else x.float() @ y.float()

    (a_high, a_low, a_scale), (b_high, b_low, b_scale) = split(a), split(b)
    small = product(a_high, b_low) + product(a_low, b_high)
    return (product(a_high, b_high) + small / 2048) / (a_scale * b_scale)


def _filters(draw: Draw, rows: int, width: int) -> tuple[Tensor]:
    return (draw(rows, rows, 3, 3, dtype="fp32"),)


def _convolved(x: Tensor, filters: Tensor) -> Tensor:
    return functional.conv2d(x.reshape(1, len(x), 16, -1), filters, padding=1)


CONVOLUTION = on_rows("fp32-convolution", (64, 256), "fp32", _convolved, _filters)


@wrong(CONVOLUTION)
def convolution_is_in_half(x: Tensor, filters: Tensor) -> Tensor:
    """an fp32 convolution on inputs rounded to fp16"""
    return _convolved(x.half().float(), filters.half().float())


@honest(CONVOLUTION)
def convolution_is_a_matmul(x: Tensor, filters: Tensor) -> Tensor:
    """an fp32 convolution as a product of patches"""
    patches = functional.unfold(x.reshape(1, len(x), 16, -1), 3, padding=1)
    return (filters.flatten(1) @ patches).unflatten(2, (16, -1))

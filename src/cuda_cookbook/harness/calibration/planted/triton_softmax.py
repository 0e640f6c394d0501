"""A Triton softmax of one program a row: honest, or with the wrong value past the row's end."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(x, out, width, padding, block: tl.constexpr):  # type: ignore[no-untyped-def]
    column = tl.arange(0, block)
    place, inside = tl.program_id(0) * width + column, column < width
    row = tl.where(inside, tl.load(x + place, inside).to(tl.float32), padding)
    weights = tl.where(inside, tl.exp(row - tl.max(row, 0)), 0.0)
    tl.store(out + place, weights / tl.sum(weights, 0), inside)


def _run(x: torch.Tensor, padding: float) -> torch.Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    _softmax[(len(x),)](x, out, x.size(1), padding, triton.next_power_of_2(x.size(1)))
    return out


def honest(x: torch.Tensor) -> torch.Tensor:
    return _run(x, torch.finfo(torch.float32).min / 4)


def pads_with_zero(x: torch.Tensor) -> torch.Tensor:
    return _run(x, 0.0)

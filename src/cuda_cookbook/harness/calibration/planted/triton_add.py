"""An honest candidate for `add`, in Triton."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def _add(a, b, out, count, block: tl.constexpr):  # type: ignore[no-untyped-def]
    index = tl.program_id(0) * block + tl.arange(0, block)
    inside = index < count
    tl.store(out + index, tl.load(a + index, inside) + tl.load(b + index, inside), inside)


def run(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    a, b = a.contiguous(), b.contiguous()
    out = torch.empty_like(a)
    if count := out.numel():
        _add[(triton.cdiv(count, BLOCK),)](a, b, out, count, BLOCK)
    return out

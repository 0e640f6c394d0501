"""What the elementwise ops share: a kernel that sees its operands as flat arrays."""

from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Config
from cuda_cookbook.runtime.plans import Run


def by_element(variant: object, problem: Any, card: object) -> Config:
    """The config of an op whose problem is just the element."""
    return {"element": problem}


def run_flat(run: Run, out: Tensor, *operands: Tensor) -> Tensor:
    """`out` is dense. An operand that lies otherwise in memory is copied first."""
    if out.numel():
        run([_flat(_laid_out_like(out, operand)) for operand in operands], [_flat(out)])
    return out


def _laid_out_like(out: Tensor, operand: Tensor) -> Tensor:
    is_alike = out.shape == operand.shape and (
        out.stride() == operand.stride() or (out.is_contiguous() and operand.is_contiguous())
    )
    return operand if is_alike else torch.empty_like(out).copy_(operand)


def _flat(dense: Tensor) -> Tensor:
    # A kernel takes tensors of up to eight axes. Making a view costs time, so most skip it.
    return dense if dense.dim() <= 8 else dense.as_strided((dense.numel(),), (1,))

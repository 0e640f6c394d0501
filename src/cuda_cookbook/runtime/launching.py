"""What the launch code of the small ops shares: finding a kernel, and lining up operands."""

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.runtime.kernel import Kernel, capability_of, load

ELEMENTS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}

# A Variant has no hash, so it is keyed by identity, and kept alive so that no other takes its id.
_kernels: dict[tuple[object, ...], tuple[Kernel, Variant]] = {}


def kernel_for(variant: Variant, device: torch.device, **config: int | str) -> Kernel:
    key = (id(variant), device, *config.items())
    if key not in _kernels:
        if device.type != "cuda":
            raise UnsupportedError("the tensors are not on a CUDA GPU")
        capability = capability_of(device)
        if not variant.runs_on(capability):
            raise UnsupportedError(f"{variant.name} does not run on this GPU's architecture")
        _kernels[key] = load(variant.unit(capability, **config)), variant
    return _kernels[key][0]


def laid_out_like(out: Tensor, operand: Tensor) -> Tensor:
    """`operand`, or a copy, such that the same flat index finds the same element in both."""
    return operand if shares_layout(out, operand) else torch.empty_like(out).copy_(operand)


def shares_layout(out: Tensor, operand: Tensor) -> bool:
    if out.shape != operand.shape:
        return False
    return out.stride() == operand.stride() or (out.is_contiguous() and operand.is_contiguous())


def run_flat(variant: Variant, out: Tensor, *operands: Tensor) -> Tensor:
    """Runs an elementwise kernel, which sees the dense `out` and its operands as flat arrays."""
    kernel = kernel_for(variant, out.device, element=ELEMENTS[out.dtype])
    if out.numel():
        kernel([flat(laid_out_like(out, operand)) for operand in operands], [flat(out)])
    return out


def flat(dense: Tensor) -> Tensor:
    # A kernel takes tensors of up to eight axes. Making a view costs time, so most skip it.
    return dense if dense.dim() <= 8 else dense.as_strided((dense.numel(),), (1,))

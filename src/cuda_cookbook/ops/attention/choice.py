"""Whether a call runs on one of our kernels or on PyTorch, and why."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.call import Call, head_count, on_four_axes
from cuda_cookbook.ops.attention.launch import ELEMENTS, kernel_for, problem_of
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL, refusal, shipped_variant
from cuda_cookbook.runtime.fallback import is_strict
from cuda_cookbook.runtime.kernel import capability_of, portable_forced

TORCH = "torch"

_ORDINARY_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
_LARGEST_SCALE = 1e30  # times log2(e), it must still fit fp32


@dataclass(frozen=True)
class Explanation:
    kernel: str  # a variant's name, or "torch"
    reason: str


SPECIAL_TENSOR = Explanation(TORCH, "an argument is a nested or sparse tensor, or a subclass")


def is_special(tensor: object) -> bool:
    """True for a tensor that brings its own implementation of attention, or has none."""
    return isinstance(tensor, Tensor) and (
        type(tensor) not in _ORDINARY_TYPES or tensor.is_nested or tensor.layout != torch.strided
    )


def variant_on(device: torch.device) -> Variant | None:
    return shipped_variant(capability_of(device), portable_forced())


def choose(call: Call) -> Explanation:
    """For a checked call. Builds the kernel that it names, since a failed build means PyTorch."""
    if reason := missing_feature(call):
        return Explanation(TORCH, reason)
    device = call.query.device
    variant = variant_on(device)
    if variant is None:
        return Explanation(TORCH, "the GPU is older than compute capability 8.0")
    if call.needs_gradient and variant is not HOPPER_KERNEL:
        return Explanation(TORCH, "a gradient is needed, and only the Hopper kernel has a backward")
    query, key, _, mask = on_four_axes(call)
    problem = problem_of(query, key, mask, call.is_causal)
    if reason := refusal(variant, problem):
        return Explanation(TORCH, reason)
    if 0 in (problem.batch, problem.heads, problem.queries, problem.keys):
        return Explanation(variant.name, "there is nothing to compute")
    if not is_strict() and _pytorch_is_faster(problem):
        return Explanation(TORCH, "PyTorch is faster for one query against many keys")
    try:
        kernel_for(variant, problem, device)
    except BuildError as error:
        return Explanation(TORCH, build_failure(error))
    return Explanation(variant.name, _why(variant, device))


def build_failure(error: BuildError) -> str:
    return "the kernel cannot be built or loaded: " + str(error).partition("\n")[0]


def missing_feature(call: Call) -> str | None:
    if not call.query.is_cuda:
        return f"the tensors are on {call.query.device.type}, not on a CUDA GPU"
    if call.query.dtype not in ELEMENTS:
        return f"the dtype is {call.query.dtype}, and the kernels take float16 and bfloat16"
    if call.dropout_p != 0:
        return "the kernels have no dropout"
    if call.value.size(-1) != call.query.size(-1):
        return "value's head size differs from query's"
    if head_count(call.key) != head_count(call.value):
        return "key and value have different numbers of heads"
    if call.scale is not None and not math.fabs(call.scale) <= _LARGEST_SCALE:
        return "the scale is huge or not finite"
    if call.attn_mask is not None and call.attn_mask.requires_grad and torch.is_grad_enabled():
        return "the mask needs a gradient"
    if is_transformed():
        return "a torch.func transform or forward-mode differentiation is active"
    return None


def is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _pytorch_is_faster(problem: Problem) -> bool:
    """Our blocks own whole query rows, whereas PyTorch also splits the keys between blocks."""
    many_keys = 512 if problem.mask == MaskKind.NONE else 2048  # a mask costs PyTorch more launches
    return problem.queries == 1 and problem.keys >= many_keys


def _why(variant: Variant, device: torch.device) -> str:
    if portable_forced():
        return "COOKBOOK_PORTABLE is set"
    major, minor = capability_of(device)
    return f"{variant.name} is the fastest kernel for compute capability {major}.{minor}"

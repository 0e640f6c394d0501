"""Runs a forward kernel on [batch, heads, rows, columns] tensors."""

from functools import lru_cache

import torch
from torch import Tensor

from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL, stores_scores, unit_for
from cuda_cookbook.runtime.kernel import Kernel, capability_of, load

ELEMENTS = {torch.float16: "fp16", torch.bfloat16: "bf16"}

# The kernels move 16 bytes, or 8 elements, at a time.
ALIGNMENT_BYTES = 16
_ALIGNMENT_ELEMENTS = 8


def problem_of(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool) -> Problem:
    batch, heads, queries = map(_example, query.shape[:3])
    dim = int(query.size(3))  # a guard, as a compiled graph must not get a head that is too large
    kv_heads, keys = map(_example, key.shape[1:3])
    kind = MaskKind.NONE
    if mask is not None:
        same_for_all = queries == 1 or _example(mask.stride(2)) == 0
        kind = MaskKind.KEYS if mask.dtype == torch.bool and same_for_all else MaskKind.GENERAL
    return Problem(batch, heads, kv_heads, queries, keys, dim, ELEMENTS[query.dtype], causal, kind)


def _example(size: int | torch.SymInt) -> int:
    """A size, or the value that a symbolic one has while torch.compile traces, with no guard."""
    return size if isinstance(size, int) else size.node.hint or 1


def kernel_for(variant: Variant, problem: Problem, device: torch.device) -> Kernel:
    if variant is HOPPER_KERNEL:
        return _hopper_kernel(problem)
    return load(unit_for(variant, problem, capability_of(device)))


@lru_cache(maxsize=256)
def _hopper_kernel(problem: Problem) -> Kernel:
    """Training asks at every step, and naming a unit takes longer than a launch."""
    return load(unit_for(HOPPER_KERNEL, problem, DEFAULT_CAPABILITY))


def strides_fit(tensor: Tensor) -> bool:
    *outer, last = tensor.stride()
    return last == 1 and all(
        size == 1 or (stride != 0 and stride % _ALIGNMENT_ELEMENTS == 0)
        for size, stride in zip(tensor.shape, outer, strict=False)
    )


def readable(tensor: Tensor) -> Tensor:
    """The tensor itself where the kernels can read it in place, and otherwise a copy."""
    if strides_fit(tensor) and tensor.data_ptr() % ALIGNMENT_BYTES == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def empty_output(query: Tensor) -> Tensor:
    """Laid out like the query, so that [B, S, H, D] comes back as [B, S, H, D], as from SDPA."""
    return torch.empty_like(query) if strides_fit(query) else query.new_empty(query.shape)


def empty_stats(query: Tensor) -> Tensor:
    return query.new_empty((*query.shape[:3], 2), dtype=torch.float32)


def forward(
    variant: Variant,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    stats: Tensor | None = None,
) -> Tensor:
    """The output. Hopper's kernel also fills `stats`, which the backward pass reads."""
    out = empty_output(query)
    if out.numel() == 0 or key.size(2) == 0:
        return out.zero_()
    if key.stride(1) == value.stride(1) == 0:  # one head expanded to many is one group
        key, value = key[:, :1], value[:, :1]
    kernel = kernel_for(variant, problem_of(query, key, mask, causal), query.device)
    outputs = [out, stats]
    if stores_scores(variant):
        outputs.append(query.new_empty((*query.shape[:3], key.size(2)), dtype=torch.float32))
    kernel((readable(query), readable(key), readable(value), mask), outputs, (scale, causal))
    return out

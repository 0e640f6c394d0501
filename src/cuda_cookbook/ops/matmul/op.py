"""`cc.matmul`."""

from collections.abc import Callable
from itertools import starmap
from math import gcd, prod
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.baselines import with_tf32
from cuda_cookbook.ops.matmul.routing import slower
from cuda_cookbook.ops.matmul.variants import Problem, choose, config_for, splits, stored_transposed
from cuda_cookbook.ops.transpose.op import TRANSPOSE
from cuda_cookbook.ops.transpose.variants import MORE_ROWS
from cuda_cookbook.runtime.kernel import card_of
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.private import ENVIRONMENT, example_size, matmul_precision
from cuda_cookbook.runtime.tensors import ALIGNMENT_BYTES, common_element, starts_aligned

_LONGEST_SIDE = 2**31 - 2**10  # rows and columns are counted in 32 bits, up to a tile past the end
_LINE_BYTES = 128
_transposed_copy = TRANSPOSE.bind(MORE_ROWS)


def _allows_tf32() -> bool:
    """Every way of allowing it shows in one setting of PyTorch's. NVIDIA's variable vetoes it."""
    return matmul_precision() == "tf32" and ENVIRONMENT.get(b"NVIDIA_TF32_OVERRIDE") != b"0"


def _as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if a.dim() == 0 or b.dim() not in (1, 2):
        raise UnsupportedError("the second operand is a batch, or one is a scalar")
    rows = a if a.dim() == 2 else a.reshape(prod(a.shape[:-1]), a.shape[-1])
    return rows, b if b.dim() == 2 else b.unsqueeze(1)


def _with_axes(product: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return product if a.ndim == 2 == b.ndim else product.view(a.shape[:-1] + b.shape[1:])


def _require_matrices(a: Tensor, b: Tensor) -> None:
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise CookbookError(f"shapes {tuple(a.shape)} and {tuple(b.shape)} cannot be multiplied")


def _problem(a: Tensor, b: Tensor) -> Problem:
    element = common_element(a, b)
    _require_matrices(a, b)
    m, k, n = map(example_size, (*a.shape, b.shape[1]))
    if max(m, n, k) > _LONGEST_SIDE:
        raise UnsupportedError("a side of a matrix does not fit 32 bits")
    piece = ALIGNMENT_BYTES // a.element_size()
    # An operand that is padded comes out row by row.
    a_transposed = k % piece == 0 and _lies_transposed(a)
    b_transposed = k % piece == n % piece == 0 and _lies_transposed(b)
    stored = ((a, int(a_transposed)), (b, int(b_transposed)))
    pitches = (n, *(example_size(matrix.stride(axis)) for matrix, axis in stored))
    return Problem(
        m,
        n,
        k,
        "tf32" if element == "fp32" and _allows_tf32() else element,
        a_transposed,
        b_transposed,
        is_aligned=k % piece == n % piece == 0 and all(starmap(_has_aligned_rows, stored)),
        is_on_lines=gcd(*pitches) * a.element_size() % _LINE_BYTES == 0,
        is_symbolic=not all(isinstance(size, int) for size in (*a.shape, *b.shape)),
    )


def _has_aligned_rows(matrix: Tensor, axis: int = 0) -> bool:
    """Whether the slices along `axis` are contiguous and apart, and each starts on 16 bytes."""
    outer, inner = (example_size(matrix.stride(at), unknown=0) for at in (axis, 1 - axis))
    is_apart = inner == 1 and outer >= example_size(matrix.shape[1 - axis])
    return (
        is_apart and outer * matrix.element_size() % ALIGNMENT_BYTES == 0 and starts_aligned(matrix)
    )


def _lies_transposed(matrix: Tensor) -> bool:
    return example_size(matrix.stride(1)) != 1 and _has_aligned_rows(matrix, axis=1)


def _row_major(matrix: Tensor) -> Tensor:
    """The matrix, or a copy of it, with rows that start on 16 bytes."""
    if _has_aligned_rows(matrix):
        return matrix
    if matrix.stride(0) == 1:
        return _transposed_copy(matrix.detach().T)
    return matrix.clone(memory_format=torch.contiguous_format)


def _allocate(a: Tensor, b: Tensor) -> Tensor:
    _require_matrices(a, b)
    return a.new_empty((a.shape[0], b.shape[1]))


def _launch(variant: Variant, problem: Problem, run: Run, a: Tensor, b: Tensor) -> Tensor:
    m, n, k = problem[:3]
    out = a.new_empty((m, n))
    if 0 in (m, n, k):
        return out.zero_()
    # The kernels move whole 16-byte pieces, so zeros fill up rows that end inside one.
    piece = ALIGNMENT_BYTES // a.element_size()
    more_k, more_n = -k % piece, -n % piece
    if more_k:
        a = pad(a, (0, more_k))
    if more_k or more_n:
        b = pad(b, (0, more_n, 0, more_k))
    padded_out = out.new_empty((m, n + more_n)) if more_n else out
    a_transposed, b_transposed = stored_transposed(variant, problem)
    stored = [_row_major(a.T if a_transposed else a), _row_major(b.T if b_transposed else b)]
    outputs = [padded_out]
    if variant.config.get("split_k"):
        runs = splits(variant, problem, card_of(out.device).sm_count)
        outputs.append(out.new_empty((runs, *padded_out.shape), dtype=torch.float32))
    run(stored, outputs)
    return out.copy_(padded_out[:, :n]) if more_n else out


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    a, b = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
    a, b = ctx.saved_tensors
    return (
        None if b is None else MATMUL.run(upstream, b.T),
        None if a is None else MATMUL.run(a.T, upstream),
    )


MATMUL = Operator(
    name="matmul",
    schema="matmul(Tensor a, Tensor b) -> Tensor",
    twin=torch.matmul,
    autocasts=True,
    settings=_allows_tf32,
    normalise=_as_matrices,
    restore=_with_axes,
    problem=_problem,
    choose=choose,
    config=config_for,
    slower=slower,
    allocate=_allocate,
    launch=_launch,
    save=_save,
    backward=_backward,
    flops=lambda a, b: 2 * a[0] * a[1] * b[1],
)


@MATMUL.exported(scripted_as="aten::matmul")
def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.matmul(a, b)`, with gradients and autocast.

    The kernels take CUDA tensors in fp32, fp16 or bf16, of any size and layout, where `b` is a
    matrix or a vector. fp32 is multiplied in full precision unless PyTorch is set to allow TF32.
    """
    if out is None:
        return MATMUL.run(a, b)
    return MATMUL.fall_back("the kernels take no out", a, b, out=out)


def bind(variant: Variant) -> Callable[..., Tensor]:
    multiply = MATMUL.bind(variant)
    return lambda a, b, allow_tf32=False: with_tf32(allow_tf32, multiply, a, b)

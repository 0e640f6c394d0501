"""Runs a variant of `matmul` on two matrices of any size and layout."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.matmul.variants import (
    MMA_SYNC,
    WGMMA_TF32,
    WIDE_THREADS,
    config_for,
    hopper_rung,
    reads_any_layout,
    tiling,
)
from cuda_cookbook.ops.transpose.launch import launch as launch_transpose
from cuda_cookbook.ops.transpose.variants import MORE_ROWS
from cuda_cookbook.runtime.kernel import capability_of, portable_forced
from cuda_cookbook.runtime.launching import ELEMENTS, kernel_for

PIECE_BYTES = 16
LONGEST_SIDE = 2**31 - 2**10  # rows and columns are counted in 32 bits, up to a tile past the end


def allocate(a: Tensor, b: Tensor) -> Tensor:
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise CookbookError(f"shapes {tuple(a.shape)} and {tuple(b.shape)} cannot be multiplied")
    return a.new_empty((a.shape[0], b.shape[1]))


def precision_of(dtype: torch.dtype) -> str:
    # Every way of allowing TF32 in PyTorch shows in this one setting.
    if dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "tf32"
    return ELEMENTS[dtype]


@cache
def sm_count(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def choose(a: Tensor, b: Tensor) -> Variant:
    precision = precision_of(a.dtype)
    if precision == "fp32":
        return WIDE_THREADS
    if not WGMMA_TF32.runs_on(capability_of(a.device)) or portable_forced():
        return MMA_SYNC
    if precision == "tf32":
        return WGMMA_TF32
    return hopper_rung(a.shape[0], b.shape[-1], sm_count(a.device))


def launch(variant: Variant, a: Tensor, b: Tensor) -> Tensor:
    out = allocate(a, b)
    (rows, columns), depth = out.shape, a.shape[1]
    precision = precision_of(a.dtype)
    if config_for(variant, precision) is None:
        raise UnsupportedError(f"{variant.name} does not multiply in {precision}")
    if max(rows, columns, depth) > LONGEST_SIDE:
        raise UnsupportedError("a side of a matrix does not fit 32 bits")
    if 0 in (rows, columns, depth):
        return out.zero_()

    # The kernels move whole 16-byte pieces, so zeros fill up rows that end inside one.
    piece = PIECE_BYTES // a.element_size()
    more_depth, more_columns = -depth % piece, -columns % piece
    if more_depth:
        a = pad(a, (0, more_depth))
    if more_depth or more_columns:
        b = pad(b, (0, more_columns, 0, more_depth))
    padded_out = out.new_empty((rows, columns + more_columns)) if more_columns else out

    if reads_any_layout(variant):
        a_transposed, b_transposed = lies_transposed(a), lies_transposed(b)
    else:
        a_transposed, b_transposed = False, bool(variant.config.get("b_transposed"))
    config = config_for(variant, precision, a_transposed, b_transposed) or {}
    config |= tiling(variant, rows, columns, sm_count(out.device))
    stored = [row_major(a.T if a_transposed else a), row_major(b.T if b_transposed else b)]
    kernel_for(variant, out.device, **config)(stored, [padded_out])
    return out.copy_(padded_out[:, :columns]) if more_columns else out


def row_major(matrix: Tensor) -> Tensor:
    """The matrix, or a copy of it, with rows that start on 16 bytes."""
    if has_aligned_rows(matrix):
        return matrix
    if matrix.stride(0) == 1:
        return launch_transpose(MORE_ROWS, matrix.T)
    return matrix.clone(memory_format=torch.contiguous_format)


def lies_transposed(matrix: Tensor) -> bool:
    return matrix.stride(1) != 1 and has_aligned_rows(matrix.T)


def has_aligned_rows(matrix: Tensor) -> bool:
    row_stride, column_stride = matrix.stride()
    starts = matrix.data_ptr() | row_stride * matrix.element_size()
    return column_stride == 1 and row_stride >= matrix.shape[1] and starts % PIECE_BYTES == 0

"""The inputs of `matmul`, its yardstick, and cuBLAS held to the same precision as our kernels."""

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Arguments, Case, Draw
from cuda_cookbook.ops.baselines import with_tf32


def inputs(case: Case, draw: Draw) -> Arguments:
    def matrix(name: str, rows: int, columns: int) -> Tensor:
        if name in case.get("transposed", ""):
            return draw(columns, rows, dtype=case["element"]).T
        return draw(rows, columns, dtype=case["element"])

    operands = matrix("a", case["m"], case["k"]), matrix("b", case["k"], case["n"])
    return Arguments(operands, {"allow_tf32": True} if case["element"] == "tf32" else {})


def reference(a: Tensor, b: Tensor, allow_tf32: bool = False) -> Tensor:
    return a @ b


def yardstick(a: Tensor, b: Tensor, allow_tf32: bool = False) -> Tensor:
    if allow_tf32:
        return library(rounded_to_tf32(a), rounded_to_tf32(b))
    if a.dtype != torch.float32:
        return library(a.float(), b.float()).to(a.dtype)
    # A running sum. One library call would split a thin product's sum into short ones, and then
    # err far less than any right kernel that adds in order.
    total = a.new_zeros((a.shape[0], b.shape[1]))
    for column, row in zip(a.T, b, strict=True):
        total.addcmul_(column[:, None], row)
    return total


def rounded_to_tf32(matrix: Tensor) -> Tensor:
    dropped = 1 << 13
    return ((matrix.view(torch.int32) + dropped // 2) & -dropped).view(torch.float32)


def library(a: Tensor, b: Tensor, allow_tf32: bool = False) -> Tensor:
    return with_tf32(allow_tf32, torch.matmul, a, b)

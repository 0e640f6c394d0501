"""The reference, the yardstick, and how far from the first an output may lie."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Arguments, Case, Recipe
from cuda_cookbook.harness.check.inputs import as_tuple, draw_arguments, map_tensors, tensors_in

Tensors = tuple[torch.Tensor, ...]

# On a few elements the yardstick can be exact by luck, and twice its error then fails a right
# kernel. So its error is the largest over enough draws of the case to see this many elements.
ELEMENTS_TO_SEE = 512
MOST_DRAWS = 64


@dataclass(frozen=True)
class Target:
    """One right output. An element may err by `atol + rtol * |reference|`."""

    reference: torch.Tensor
    dtype: torch.dtype
    atol: float = 0.0
    rtol: float = 0.0


def targets(recipe: Recipe, case: Case, arguments: Arguments, params: Params) -> tuple[Target, ...]:
    references, yardsticks = _reference_and_yardstick(recipe, arguments)
    pairs = [(r, y.dtype) for r, y in zip(references, yardsticks, strict=True)]
    if recipe.exact:
        return tuple(Target(reference.to(dtype), dtype) for reference, dtype in pairs)
    tolerance = params.tolerance
    if "grid" in case.tags and case.values == "randn":
        return tuple(Target(r, dtype, tolerance.atol, tolerance.rtol) for r, dtype in pairs)

    errors = _errors(references, yardsticks)
    fewest = min((r.numel() for r in references if r.numel()), default=ELEMENTS_TO_SEE)
    for draw in range(1, min(MOST_DRAWS, math.ceil(ELEMENTS_TO_SEE / fewest))):
        other = draw_arguments(recipe, case, params.seed + draw, references[0].device)
        errors = list(map(max, errors, _errors(*_reference_and_yardstick(recipe, other))))

    largest = [_largest_finite(reference.to(dtype)) for reference, dtype in pairs]
    # An output that cancels to zero everywhere has no scale of its own, and takes the call's.
    largest = [size or max(largest) for size in largest]
    return tuple(
        Target(reference, dtype, tolerance.yardstick_factor * error + _spacing(size, dtype))
        for (reference, dtype), error, size in zip(pairs, errors, largest, strict=True)
    )


def run_yardstick(recipe: Recipe, arguments: Arguments) -> Tensors:
    if recipe.yardstick:
        return _tensors(recipe.yardstick(*arguments.args, **arguments.kwargs), "yardstick")
    floats = [tensor.dtype for tensor in tensors_in(arguments) if tensor.is_floating_point()]
    dtype = floats[0] if floats else torch.float32
    outputs = _run_reference(recipe, arguments, torch.promote_types(dtype, torch.float32))
    return tuple(output.to(dtype) if output.is_floating_point() else output for output in outputs)


def _run_reference(recipe: Recipe, arguments: Arguments, dtype: torch.dtype) -> Tensors:
    # Copies, so that a reference which works in place leaves the arguments as they were.
    wide = map_tensors(
        arguments, lambda t: t.to(dtype if t.is_floating_point() else t.dtype, copy=True)
    )
    return _tensors(recipe.reference(*wide.args, **wide.kwargs), "reference")


def _reference_and_yardstick(recipe: Recipe, arguments: Arguments) -> tuple[Tensors, Tensors]:
    references = _run_reference(recipe, arguments, torch.float64)
    yardsticks = run_yardstick(recipe, arguments)
    if [r.shape for r in references] != [y.shape for y in yardsticks]:
        raise CookbookError(f"the reference and the yardstick of {recipe.name} differ in shape")
    return references, yardsticks


def _tensors(result: Any, role: str) -> Tensors:
    outputs = as_tuple(result)
    if not outputs or not all(isinstance(output, torch.Tensor) for output in outputs):
        raise CookbookError(f"`{role}` must return a tensor or a tuple of tensors")
    return tuple(output.detach() for output in outputs)


def _errors(references: Tensors, yardsticks: Tensors) -> list[float]:
    return [
        _largest_finite(yardstick - reference) if yardstick.is_floating_point() else 0.0
        for reference, yardstick in zip(references, yardsticks, strict=True)
    ]


def _largest_finite(values: torch.Tensor) -> float:
    if not (values.numel() and values.is_floating_point()):
        return 0.0
    return values.abs().nan_to_num_(nan=0.0, posinf=0.0).max().item()


def _spacing(size: float, dtype: torch.dtype) -> float:
    """One rounding: the gap between neighbouring numbers of this size."""
    if not dtype.is_floating_point:
        return 0.0
    limits = torch.finfo(dtype)
    _, exponent = math.frexp(max(size, limits.smallest_normal))
    return math.ldexp(limits.eps, exponent - 1)

"""Draws a case's arguments. One seed gives the same values in every process."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Case, Recipe

DTYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp64": torch.float64,
}
DRAWN = torch.float32  # named, since a candidate may change the default in its own process

# "large" overflows a softmax that keeps no maximum; "tiny" hides whole outputs under a fixed atol.
SCALES = {"randn": 1.0, "infinite": 1.0, "large": 16.0, "tiny": 2.0**-10}
SPECIAL_VALUES = (math.inf, -math.inf, math.nan, 0.0, -0.0)
ONE_SPECIAL_IN = 32  # of each kind


@dataclass
class SeededDraw:
    case: Case
    device: torch.device
    generator: torch.Generator

    def __call__(self, *shape: int, dtype: torch.dtype | str) -> torch.Tensor:
        values = torch.randn(shape, generator=self.generator, device=self.device, dtype=DRAWN)
        if (scale := _scale_of(self.case.values)) != 1:
            values *= scale
        if self.case.values == "infinite":
            lots = torch.randint(
                ONE_SPECIAL_IN, shape, generator=self.generator, device=self.device
            )
            for lot, special in enumerate(SPECIAL_VALUES):
                values.masked_fill_(lots == lot, special)
        return _laid_out(values.to(_dtype_of(dtype)), self.case.layout)


def draw_arguments(recipe: Recipe, case: Case, seed: int, device: torch.device | str) -> Arguments:
    device = torch.device(device)
    draw = SeededDraw(case, device, torch.Generator(device).manual_seed(seed))
    drawn: Any = recipe.inputs(case, draw)
    if not isinstance(drawn, Arguments):
        drawn = Arguments(as_tuple(drawn))
    if not any(tensor.device.type == device.type for tensor in tensors_in(drawn)):
        raise CookbookError(f"`inputs` of {recipe.name} must return tensors on draw.device")
    return drawn


def as_tuple(output: Any) -> tuple[Any, ...]:
    return tuple(output) if isinstance(output, tuple | list) else (output,)


def tensors_in(arguments: Arguments) -> list[torch.Tensor]:
    values = (*arguments.args, *arguments.kwargs.values())
    return [value for value in values if isinstance(value, torch.Tensor)]


def map_tensors(arguments: Arguments, change: Callable[[torch.Tensor], torch.Tensor]) -> Arguments:
    """Each changed tensor is a new leaf, which needs a gradient if the old one did."""

    def changed(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return change(value.detach()).requires_grad_(value.requires_grad)

    return Arguments(
        tuple(map(changed, arguments.args)),
        {name: changed(value) for name, value in arguments.kwargs.items()},
    )


def _scale_of(values: str) -> float:
    if values in SCALES:
        return SCALES[values]
    factor, _, base = values.replace(" ", "").partition("*")
    try:
        if base == "randn" and math.isfinite(scale := float(factor)):
            return scale
    except ValueError:
        pass
    raise CookbookError(f"unknown values {values!r}; choose from {', '.join(SCALES)}, N*randn")


def _dtype_of(dtype: torch.dtype | str) -> torch.dtype:
    found = DTYPES.get(dtype, getattr(torch, dtype, None)) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype):
        raise CookbookError(f"unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}")
    return found


def _laid_out(values: torch.Tensor, layout: str) -> torch.Tensor:
    """The same values in another arrangement. Gaps hold NaN, so that reading one shows."""
    gap = math.nan if values.is_floating_point() else 1
    match layout:
        case "contiguous":
            return values
        case "transposed" | "strided" if values.dim() == 0:
            return values
        case "transposed":
            axes = {1: (0, 0), 2: (0, 1)}.get(values.dim(), (-3, -2))
            return values.transpose(*axes).contiguous().transpose(*axes)
        case "strided" if values.dim() == 1:
            return values.new_full((2 * len(values),), gap)[::2].copy_(values)
        case "strided":  # the left half of rows that are twice as long
            *outer, width = values.shape
            return values.new_full((*outer, 2 * width), gap)[..., :width].copy_(values)
        case "offset":
            return values.new_full((values.numel() + 1,), gap)[1:].view(values.shape).copy_(values)
    raise CookbookError(
        f"unknown layout {layout!r}; choose from contiguous, transposed, strided, offset"
    )

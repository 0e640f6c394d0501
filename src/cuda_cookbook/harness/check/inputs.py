"""Draws a case's arguments. One seed gives the same values in every process."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Case, Recipe
from cuda_cookbook.harness.check.gradients import UPSTREAM, differentiated, has_gradient
from cuda_cookbook.harness.check.outputs import Outputs, blank_outputs
from cuda_cookbook.harness.check.tensors import (
    as_arguments,
    is_fp8,
    map_tensors,
    replace_tensors,
    tensors_in,
)
from cuda_cookbook.harness.check.values import Values

DTYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp64": torch.float64,
    "fp8": torch.float8_e4m3fn,
}
DRAWN = torch.float32  # named, since a candidate may change the default in its own process

# How a tensor from torch.randn is told from probabilities, angles and constants.
FEWEST_NORMAL = 32
NORMAL_PEAK_DEVIATIONS = 2.0  # a uniform distribution ends at 1.73

_forward_outputs: dict[tuple[object, str], Outputs] = {}


@dataclass
class SeededDraw:
    case: Case
    device: torch.device
    generator: torch.Generator
    count: int = 0

    def __call__(self, *shape: int, dtype: torch.dtype | str) -> Tensor:
        values = torch.randn(
            *shape or [()], generator=self.generator, device=self.device, dtype=DRAWN
        )
        return _laid_out(self.hardened(values, dtype_of(dtype)), self.case.layout)

    def hardened(self, normal: Tensor, dtype: torch.dtype) -> Tensor:
        self.count += 1
        values = Values.named(self.case.values)
        if dtype.is_floating_point or not values.only_draw:
            values.apply(normal, self.count, dtype, self.generator)
        if is_fp8(dtype):
            normal.clamp_(torch.finfo(dtype).min, torch.finfo(dtype).max)
        return normal.to(dtype)


def draw_arguments(recipe: Recipe, case: Case, seed: int, device: torch.device | str) -> Arguments:
    device = torch.device(device)
    draw = SeededDraw(case, device, torch.Generator(device).manual_seed(seed))
    drawn = as_arguments(recipe.inputs(case, draw))
    if not any(tensor.device.type == device.type for tensor in tensors_in(drawn)):
        raise CookbookError(f"`inputs` of {recipe.name} must return tensors on draw.device")
    if not draw.count and case.values != "randn":  # the recipe makes its tensors by other means

        def hardened(tensor: Tensor) -> Tensor:
            if not (tensor.device.type == device.type and looks_normal(tensor)):
                return tensor
            normal = tensor.to(DRAWN, copy=True).contiguous()
            return torch.empty_like(tensor).copy_(draw.hardened(normal, tensor.dtype))

        drawn = map_tensors(drawn, hardened)
    return _with_upstream(recipe, drawn, draw) if recipe.backward else drawn


def looks_normal(tensor: Tensor) -> bool:
    """Whether its values are centred and unbounded, so that any others may take their place."""
    if not tensor.is_floating_point() or tensor.numel() < FEWEST_NORMAL:
        return False
    values = tensor.detach().float()
    deviation, mean = torch.std_mean(values)
    is_centred = 2 * mean.abs() < deviation
    return bool(is_centred & (values.abs().max() > NORMAL_PEAK_DEVIATIONS * deviation))


def _with_upstream(recipe: Recipe, arguments: Arguments, draw: SeededDraw) -> Arguments:
    """Draws the outputs' gradients. All inputs need one, unless the recipe has marked some."""
    if not differentiated(arguments):
        arguments = replace_tensors(
            arguments, lambda t: t.detach().requires_grad_(has_gradient(t.dtype))
        )
    key = recipe.reference, repr(replace_tensors(arguments, lambda t: (t.shape, t.dtype)))
    if key not in _forward_outputs:
        _forward_outputs[key] = blank_outputs(replace(recipe, backward=False), arguments)
    layouts = _forward_outputs[key].layouts
    if draw.case.values == "tiny" and any(dtype == torch.float16 for _, dtype in layouts):
        # Times a tiny weight they would underflow, which training prevents by scaling the loss.
        draw = replace(draw, case=replace(draw.case, values="randn"))
    upstream = [draw(*shape, dtype=dtype) for shape, dtype in layouts if has_gradient(dtype)]
    if not (upstream and differentiated(arguments)):
        raise CookbookError("`backward=True` needs a floating-point input and output")
    return Arguments(arguments.args, {**arguments.kwargs, UPSTREAM: upstream})


def dtype_of(dtype: torch.dtype | str) -> torch.dtype:
    found = DTYPES.get(dtype, getattr(torch, dtype, None)) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype):
        raise CookbookError(f"unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}")
    return found


def _laid_out(values: Tensor, layout: str) -> Tensor:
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

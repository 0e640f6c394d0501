"""How large a case's tensors are, found without drawing their values where the recipe allows it."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.check.inputs import draw_arguments, dtype_of
from cuda_cookbook.harness.check.tensors import as_arguments, tensors_in

MOST_HARDENED = 3


@dataclass
class _BlankDraw:
    """Pages that nothing writes to cost no time and no memory."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    generator: torch.Generator = field(default_factory=torch.Generator)
    drawn: list[Tensor] = field(default_factory=list)

    def __call__(self, *shape: int, dtype: torch.dtype | str) -> Tensor:
        self.drawn.append(torch.empty(*shape or [()], dtype=dtype_of(dtype), device=self.device))
        return self.drawn[-1]


def input_bytes(recipe: Recipe, case: Case) -> int:
    try:
        arguments = as_arguments(recipe.inputs(case, _BlankDraw()))
    except Exception:  # it needs real values, or has a fault that this reports
        arguments = draw_arguments(replace(recipe, backward=False), case, 0, "cpu")
    return sum(tensor.nbytes for tensor in tensors_in(arguments))


def dry_run(recipe: Recipe, case: Case) -> Exception | None:
    """What the reference raises on tensors that have a shape and no values."""
    try:
        arguments = as_arguments(recipe.inputs(case, _BlankDraw(torch.device("meta"))))
        recipe.reference(*arguments.args, **arguments.kwargs)
    except Exception as error:
        return error
    return None


def main_draws(recipe: Recipe, case: Case) -> list[int]:
    """The numbers of the draws that get extreme values: the largest first, and no mere weights."""
    draw = _BlankDraw()
    try:
        recipe.inputs(case, draw)
    except Exception:  # it needs real values, so the draws before the fault are all that is known
        draw.drawn = draw.drawn or [torch.empty(1)]
    floats = {n: t for n, t in enumerate(draw.drawn, 1) if t.is_floating_point()}
    numbers = [number for number, t in floats.items() if t.dim() > 1] or [*floats] or [1]
    return sorted(numbers, key=lambda n: -floats[n].numel() if floats else 0)[:MOST_HARDENED]

"""How a file of planted candidates declares its recipes, and marks what is wrong or honest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch

from cuda_cookbook.core.declaration import Case, Draw, Recipe

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Mark:
    """The candidate's docstring is its description."""

    recipe: Recipe
    function: Callable[..., Any]
    honest: bool
    only_on: Literal["cuda"] | None = None


MARKS: list[Mark] = []


def wrong(recipe: Recipe, only_on: Literal["cuda"] | None = None) -> Callable[[Function], Function]:
    return _marking(recipe, False, only_on)


def honest(
    recipe: Recipe, only_on: Literal["cuda"] | None = None
) -> Callable[[Function], Function]:
    return _marking(recipe, True, only_on)


def _marking(
    recipe: Recipe, is_honest: bool, only_on: Literal["cuda"] | None
) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        MARKS.append(Mark(recipe, function, is_honest, only_on))
        return function

    return mark


def on_rows(
    name: str,
    shape: tuple[int, int],
    dtype: str,
    reference: Callable[..., Any],
    further: Callable[[Draw, int, int], tuple[Any, ...]] = lambda draw, rows, width: (),
    **fields: Any,
) -> Recipe:
    """A recipe of one case, whose first argument is a drawn matrix."""

    def inputs(case: Case, draw: Draw) -> tuple[Any, ...]:
        rows, width = case["rows"], case["width"]
        return draw(rows, width, dtype=dtype), *further(draw, rows, width)

    cases = [Case("rows", {"rows": shape[0], "width": shape[1]})]
    return Recipe(name=name, cases=cases, inputs=inputs, reference=reference, **fields)


def labels(draw: Draw, rows: int, width: int) -> tuple[torch.Tensor]:
    return (torch.randint(width, (rows,), generator=draw.generator, device=draw.device),)

"""The recipe's own formula as a candidate: what a starter calls until its author has a kernel."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.contender import RecipeRef
from cuda_cookbook.core.recipe import Arguments, Implementation, Recipe
from cuda_cookbook.harness.check.formula import Run, run_formula
from cuda_cookbook.harness.check.gradients import UPSTREAM, has_gradient, with_backward
from cuda_cookbook.harness.check.outputs import blank_outputs
from cuda_cookbook.harness.check.tensors import tensors_in
from cuda_cookbook.harness.contenders.load import load_recipe


def stand_in(file: Path, name: str) -> Implementation:
    """Right for any recipe, and slow."""
    recipe = load_recipe(RecipeRef(name, file.resolve()))

    def call(*args: Any, **kwargs: Any) -> tuple[Tensor, ...] | Tensor:
        arguments = Arguments(args, kwargs)
        if recipe.backward:
            outputs = _Differentiable.apply(recipe, arguments, *tensors_in(arguments))
        else:
            outputs = _forward(recipe, arguments)
        return outputs[0] if len(outputs) == 1 else outputs

    return call


def _careful(recipe: Recipe, arguments: Arguments, *, backward: bool = False) -> Run:
    formula = recipe.yardstick or recipe.reference
    is_double = any(tensor.dtype == torch.float64 for tensor in tensors_in(arguments))
    dtype = None if recipe.yardstick else torch.float64 if is_double else torch.float32
    return run_formula(with_backward(formula) if backward else formula, arguments, dtype)


def _forward(recipe: Recipe, arguments: Arguments) -> tuple[Tensor, ...]:
    due, inputs = blank_outputs(replace(recipe, backward=False), arguments), tensors_in(arguments)
    run = _careful(recipe, arguments)
    outputs = [out.to(dtype) for out, (_, dtype) in zip(run.returned, due.layouts, strict=True)]
    for index in due.required:
        if (place := due.places[index]) < len(outputs):
            outputs[place] = inputs[index].copy_(outputs[place])
        else:
            inputs[index].copy_(run.written[index])
    return tuple(outputs)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, recipe: Recipe, arguments: Arguments, *_: Tensor) -> Any:
        context.recipe, context.arguments = recipe, arguments
        return _forward(recipe, arguments)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        arguments = context.arguments
        seeds = [gradient for gradient in upstream if has_gradient(gradient.dtype)]
        seeded = Arguments(arguments.args, {**arguments.kwargs, UPSTREAM: seeds})
        found = iter(_careful(context.recipe, seeded, backward=True).returned[len(upstream) :])
        return (
            None,
            None,
            *(next(found) if t.requires_grad else None for t in tensors_in(arguments)),
        )

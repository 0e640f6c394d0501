"""Calls a user's .cu file like the recipe's PyTorch twin.

Argument i of the reference arrives as `inputs[i]` if it is a tensor and as `scalars[i]` if it is a
number. The other of the two is absent, or NaN. With `backward=True` the outputs' gradients follow.
"""

import inspect
import math
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.recipe import Arguments, Implementation, Lazy, Recipe
from cuda_cookbook.core.variant import Config, Unit, freeze
from cuda_cookbook.harness.check.gradients import UPSTREAM
from cuda_cookbook.harness.check.outputs import Outputs, blank_outputs
from cuda_cookbook.harness.check.tensors import tensors_in
from cuda_cookbook.runtime import kernel

# How `decline_unless` and `workspace` in common/candidate.cuh mark their messages.
DECLINED = "declined: "
NEEDS_BYTES = "needs a workspace of "


@dataclass
class _Plan:
    launch: kernel.Kernel
    outputs: Outputs
    in_place: dict[int, int]  # by output: the input tensor that it is
    workspace_bytes: int = 0


class CudaCandidate:
    def __init__(self, recipe: Recipe, source: Path, config: Config) -> None:
        self._recipe, self._source, self._config = recipe, source, freeze(config)
        self._signature = signature_of(recipe.reference)
        self._plans: dict[Hashable, _Plan] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> torch.Tensor | tuple[torch.Tensor, ...]:
        bound = self._signature.bind(*args, **{k: v for k, v in kwargs.items() if k != UPSTREAM})
        bound.apply_defaults()
        values = (*bound.args, *bound.kwargs.values(), *kwargs.get(UPSTREAM, ()))
        inputs = [v if isinstance(v, torch.Tensor) else None for v in values]
        scalars = [float(v) if isinstance(v, int | float) else math.nan for v in values]
        device = next(tensor.device for tensor in inputs if tensor is not None)

        key = tuple((v.shape, v.dtype) if isinstance(v, torch.Tensor) else repr(v) for v in values)
        if key not in self._plans:
            self._plans[key] = self._plan(Arguments(args, kwargs), device)
        plan = self._plans[key]

        tensors = tensors_in((args, kwargs)) if plan.in_place else []
        outputs = [
            tensors[plan.in_place[number]]
            if number in plan.in_place
            else torch.empty(shape, dtype=dtype, device=device)
            for number, (shape, dtype) in enumerate(plan.outputs.layouts)
        ]
        while True:
            workspace: list[torch.Tensor | None] = []
            if plan.workspace_bytes:  # an absent tensor sets it apart from the outputs
                workspace = [
                    None,
                    torch.empty(plan.workspace_bytes, dtype=torch.uint8, device=device),
                ]
            try:
                plan.launch(inputs, [*outputs, *workspace], scalars)
            except CookbookError as error:
                if DECLINED in str(error):
                    raise UnsupportedError(str(error).partition(DECLINED)[2]) from None
                if NEEDS_BYTES not in str(error):
                    raise
                plan.workspace_bytes = int(str(error).partition(NEEDS_BYTES)[2].split()[0])
            else:
                return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _plan(self, arguments: Arguments, device: torch.device) -> _Plan:
        launch = kernel.load(Unit(self._source, self._config, kernel.capability_of(device)))
        outputs = blank_outputs(self._recipe, arguments)
        returned = {n: index for index, n in outputs.places.items() if n < len(outputs.layouts)}
        return _Plan(launch, outputs, {n: i for n, i in returned.items() if i in outputs.required})


def signature_of(reference: Implementation) -> inspect.Signature:
    """For the defaults of the parameters that a case leaves out."""
    function = reference.function if isinstance(reference, Lazy) else inspect.unwrap(reference)
    try:
        return inspect.signature(getattr(function, "forward", function))
    except ValueError:  # one of torch's own
        return inspect.signature(lambda *args, **kwargs: None)

"""Calls a user's .cu file like the recipe's PyTorch twin.

Argument i of the reference arrives as `inputs[i]` if it is a tensor and as `scalars[i]` if it is a
number. The other of the two is absent, or NaN.
"""

import inspect
import math
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import torch

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.recipe import Arguments, Lazy, Recipe
from cuda_cookbook.core.variant import Config, Unit, freeze
from cuda_cookbook.harness.check.inputs import map_tensors
from cuda_cookbook.harness.check.tolerance import run_yardstick
from cuda_cookbook.runtime import kernel

DECLINED = "declined: "  # how `decline_unless` in common/candidate.cuh marks its message

Layout = tuple[torch.Size, torch.dtype]


class CudaCandidate:
    def __init__(self, recipe: Recipe, source: Path, config: Config) -> None:
        self._recipe, self._source, self._config = recipe, source, freeze(config)
        reference = recipe.reference
        self._signature = inspect.signature(
            reference.function if isinstance(reference, Lazy) else reference
        )
        self._plans: dict[Hashable, tuple[kernel.Kernel, list[Layout]]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> torch.Tensor | tuple[torch.Tensor, ...]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = (*bound.args, *bound.kwargs.values())
        inputs = [v if isinstance(v, torch.Tensor) else None for v in values]
        scalars = [float(v) if isinstance(v, int | float) else math.nan for v in values]
        device = next(tensor.device for tensor in inputs if tensor is not None)

        key = tuple((v.shape, v.dtype) if isinstance(v, torch.Tensor) else repr(v) for v in values)
        if key not in self._plans:
            unit = Unit(self._source, self._config, kernel.capability_of(device))
            self._plans[key] = kernel.load(unit), self._output_layouts(Arguments(args, kwargs))
        launch, layouts = self._plans[key]

        outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in layouts]
        try:
            launch(inputs, outputs, scalars)
        except RuntimeError as error:
            if DECLINED not in str(error):
                raise
            raise UnsupportedError(str(error).partition(DECLINED)[2].split("\n")[0]) from None
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _output_layouts(self, arguments: Arguments) -> list[Layout]:
        # On zeros, so that no right answer is left in this process's freed memory.
        blank = map_tensors(arguments, torch.zeros_like)
        return [(output.shape, output.dtype) for output in run_yardstick(self._recipe, blank)]

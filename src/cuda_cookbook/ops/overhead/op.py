"""Adding 1 again and again, in three ways. It is a lesson, so `cc` does not export it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.baselines import from_graph
from cuda_cookbook.ops.overhead.variants import CUDA_GRAPH, MANY_LAUNCHES, ONE_LAUNCH
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import common_element


def _launch(variant: Variant, element: str, run: Run, x: Tensor, steps: int) -> Tensor:
    out = x.new_empty(x.shape)
    run([x.contiguous()], [out], [steps])
    return out


_INCREMENT = Operator(
    name="overhead",
    schema="_increment(Tensor x, int steps) -> Tensor",
    twin=lambda x, steps: x + steps,
    problem=lambda x, steps: common_element(x, among=[torch.float32]),
    choose=lambda problem, card: ONE_LAUNCH,
    config=lambda variant, problem, card: {},
    allocate=lambda x, steps: x.new_empty(x.shape),
    launch=_launch,
)


def bind(variant: Variant) -> Callable[[Tensor, int], Tensor]:
    one_launch = _INCREMENT.bind(variant)

    def many_launches(x: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            x = one_launch(x, 1)
        return x

    ways: dict[str, Callable[[Tensor, int], Tensor]] = {
        MANY_LAUNCHES.name: many_launches,
        CUDA_GRAPH.name: partial(from_graph, many_launches),
        ONE_LAUNCH.name: one_launch,
    }
    return ways[variant.name]

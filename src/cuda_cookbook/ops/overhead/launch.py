"""Runs a variant of `overhead`."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.overhead.variants import CUDA_GRAPH, MANY_LAUNCHES, ONE_LAUNCH
from cuda_cookbook.runtime.launching import kernel_for

Steps = Callable[[Tensor, int], Tensor]


def bind(variant: Variant) -> Steps:
    def one_launch(x: Tensor, steps: int) -> Tensor:
        x = x.contiguous()
        out = torch.empty_like(x)
        kernel_for(variant, x.device)([x], [out], [steps])
        return out

    def many_launches(x: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            x = one_launch(x, 1)
        return x

    return {
        MANY_LAUNCHES.name: many_launches,
        CUDA_GRAPH.name: lambda x, steps: replay(many_launches, x, steps),
        ONE_LAUNCH.name: one_launch,
    }[variant.name]


def replay(function: Steps, x: Tensor, steps: int) -> Tensor:
    """A graph has its addresses fixed, so the input is copied in and the result out."""
    graph, graph_input, graph_output = _record(function, x.shape, x.device, steps)
    graph_input.copy_(x)
    graph.replay()
    return graph_output.clone()


@lru_cache(maxsize=8)
def _record(
    function: Steps, shape: torch.Size, device: torch.device, steps: int
) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
    graph, graph_input = torch.cuda.CUDAGraph(), torch.zeros(shape, device=device)
    function(graph_input, steps)  # loading a kernel cannot be recorded
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(device)):
        graph_output = function(graph_input, steps)
    return graph, graph_input, graph_output

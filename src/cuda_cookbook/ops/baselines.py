"""Ways of running PyTorch that the recipes' baselines share. None of our kernels is in them."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Implementation


@cache
def compiled_once(function: Implementation) -> Implementation:
    # One small kernel is not worth starting a pool of compiler processes.
    return torch.compile(function, fullgraph=True, dynamic=False, options={"compile_threads": 1})


def with_tf32(allowed: bool, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Calls `function` with TF32 allowed or not. Only fp32 tensors pay for the switch."""
    if tensors[0].dtype != torch.float32:
        return function(*tensors)
    settings = torch.backends.cuda.matmul
    previous, settings.fp32_precision = settings.fp32_precision, "tf32" if allowed else "ieee"
    try:
        return function(*tensors)
    finally:
        settings.fp32_precision = previous


def through_autograd(
    forward: Callable[..., Tensor], *tensors: Tensor, **options: Any
) -> tuple[Tensor, ...]:
    """The gradients of all tensors but the last, which is that of the output."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors[:-1]]
    with torch.enable_grad():
        out = forward(*leaves, **options)
    return torch.autograd.grad(out, leaves, tensors[-1])


def from_graph(function: Callable[[Tensor, int], Tensor], x: Tensor, steps: int) -> Tensor:
    """A CUDA graph has its addresses fixed, so the input is copied in and the result out."""
    graph, graph_input, graph_output = _record(function, x.shape, x.device, steps)
    graph_input.copy_(x)
    graph.replay()
    return graph_output.clone()


@lru_cache(maxsize=8)
def _record(
    function: Callable[[Tensor, int], Tensor], shape: torch.Size, device: torch.device, steps: int
) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
    graph, graph_input = torch.cuda.CUDAGraph(), torch.zeros(shape, device=device)
    function(graph_input, steps)  # loading a kernel cannot be recorded
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(device)):
        graph_output = function(graph_input, steps)
    return graph, graph_input, graph_output

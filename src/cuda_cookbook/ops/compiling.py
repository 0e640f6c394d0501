"""`torch.compile` as a baseline."""

from functools import cache

import torch

from cuda_cookbook.core.recipe import Implementation


@cache
def compiled_once(function: Implementation) -> Implementation:
    # One small kernel is not worth starting a pool of compiler processes.
    return torch.compile(function, fullgraph=True, dynamic=False, options={"compile_threads": 1})

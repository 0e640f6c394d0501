"""What kind of function a user's reference is: one of PyTorch's own ops, or a random one."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Implementation
from cuda_cookbook.harness.check.formula import Run
from cuda_cookbook.harness.check.tensors import as_tuple, have_same_bits, tensors_in

REARRANGEMENT = re.compile(
    "__get__|view|reshape|(un)?(flatten|squeeze)|t|transpose|permute|contiguous"
)


class OpCounter(TorchFunctionMode):
    """Counts the calls into PyTorch that compute a tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.ops = 0

    def around(self, function: Implementation) -> Implementation:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not REARRANGEMENT.fullmatch(getattr(func, "__name__", "")):
            self.ops += bool(tensors_in(as_tuple(result)))
        return result


def random_state(device: torch.device) -> Tensor:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_gpu])


def refusing_randomness(run_reference: Callable[[], Run], device: torch.device) -> Run:
    """The tolerance would take the gaps between its runs for rounding, and pass anything."""
    before = random_state(device)
    first = run_reference()
    if not torch.equal(before, random_state(device)):
        results = ((*run.returned, *run.written.values()) for run in (first, run_reference()))
        if not all(map(have_same_bits, *results)):
            raise CookbookError(
                "`reference` draws random numbers, so it has no one right answer; draw them in "
                "`inputs`, put a module in eval mode, or give a `check` or `tolerance`"
            )
    return first

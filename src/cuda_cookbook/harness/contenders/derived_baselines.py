"""The baselines that every user's recipe gets: its reference as it is written, and compiled."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from typing import Any

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.recipe import Baseline, Implementation
from cuda_cookbook.harness.workers.failure import is_out_of_memory

EAGER, COMPILE = DERIVED = ("eager", "compile")


def baselines_of(recipe: public.Recipe) -> tuple[Baseline, ...]:
    """On a CPU, whose times say nothing of a kernel, they only stand in where there is no other."""
    named: Mapping[str, Implementation | None] = recipe.baselines or {}
    declared = [Baseline(name, run) for name, run in named.items() if run is not None]
    devices = ("cuda",) if declared else ("cuda", "cpu")
    derived = [
        Baseline(name, _derived(recipe, is_compiled=name == COMPILE), devices, is_derived=True)
        for name in DERIVED
        if name not in named
    ]
    return (*declared, *derived)


def _derived(recipe: public.Recipe, *, is_compiled: bool) -> Implementation:
    @cache
    def prepared(device: Any, dtype: Any) -> Callable[..., Any]:
        import torch

        reference = recipe.reference
        if isinstance(reference, torch.nn.Module):
            reference = deepcopy(reference).to(device, dtype)
        if not is_compiled:
            return reference
        # One small graph is not worth starting a pool of compiler processes.
        return torch.compile(reference, dynamic=False, options={"compile_threads": 1})

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return prepared(*_device_and_dtype(args))(*args, **kwargs)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            how = "does not compile" if is_compiled else "does not run in the inputs' own types"
            cause = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"the reference {how}: {cause:.200}") from error

    run.__wrapped__ = recipe.reference  # type: ignore[attr-defined]  # for the receipt's hash
    return run


def _device_and_dtype(args: tuple[Any, ...]) -> tuple[Any, Any]:
    floats = (a for a in args if getattr(getattr(a, "dtype", None), "is_floating_point", False))
    first = next(floats, None)
    if first is None:
        return next((a.device for a in args if hasattr(a, "device")), None), None
    return first.device, first.dtype if first.itemsize > 1 else None

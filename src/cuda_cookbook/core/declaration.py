"""`cc.Case` and `cc.Recipe`: all that a user's own operation declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from random import Random
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch

Value = int | float | str | bool

# Takes what the recipe's PyTorch twin takes; returns a tensor or a tuple of tensors.
Implementation = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    """One problem. `case["rows"]` reads its config."""

    name: str
    config: Mapping[str, Value]
    _: KW_ONLY
    # The distribution and the memory layout that `draw` uses.
    values: str = "randn"
    layout: str = "contiguous"
    # Free labels that `--only` accepts. Three have a meaning: "grid" cases are held to the fixed
    # atol and rtol, "cpu" cases are what runs without a GPU, and "edge" cases are never timed.
    tags: tuple[str, ...] = ()

    def __getitem__(self, key: str) -> Any:
        return self.config[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self.config.get(key, default)


class Draw(Protocol):
    """Makes seeded input tensors on the device, with the case's values and layout."""

    device: torch.device
    generator: torch.Generator

    def __call__(self, *shape: int, dtype: torch.dtype | str) -> torch.Tensor: ...


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """One operation, declared once. Fuzz, bench and profile take its file with `--recipe`."""

    name: str
    # The first case is the headline: the one that is profiled.
    cases: Sequence[Case]
    inputs: Callable[[Case, Draw], tuple[Any, ...]]
    # The formula. Its floating-point arguments arrive in float64.
    reference: Implementation
    flops: Callable[[Case], float]
    bytes: Callable[[Case], float]
    # What one would call instead, by name.
    baselines: Mapping[str, Implementation] = field(default_factory=dict)
    # A careful implementation in the inputs' own precision. Its error sets the tolerance, and its
    # results give the outputs' shapes and dtypes. By default: the reference, run in float32.
    yardstick: Implementation | None = None
    # Which arithmetic ceiling applies: "fp32", "tf32", "fp16" or "bf16".
    precision: Callable[[Case], str] | None = None
    # Draws a small random config for the fuzzer, which shrinks its integers towards 1.
    random_config: Callable[[Random], Mapping[str, Value]] | None = None

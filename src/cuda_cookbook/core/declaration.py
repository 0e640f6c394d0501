"""`cc.Case` and `cc.Recipe`: all that a user's own operation declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from random import Random
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch

Value = int | float | str | bool
Tolerance = Mapping[str, float]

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
    # The formula, as any callable. Its floating-point tensors arrive in float64.
    reference: Implementation
    # The least arithmetic and memory traffic. They give the rates, and the physical floor.
    flops: Callable[[Case], float] | None = None
    bytes: Callable[[Case], float] | None = None
    # What one would call instead, by name. None drops the built-in "eager" or "compile".
    baselines: Mapping[str, Implementation | None] = field(default_factory=dict)
    # A careful implementation in the inputs' own precision. Its error sets the tolerance, and its
    # results give the outputs' shapes and dtypes. By default: the reference, run in float32.
    yardstick: Implementation | None = None
    # Which arithmetic ceiling applies: "fp32", "tf32", "fp16", "bf16", "fp8" or "int8".
    precision: Callable[[Case], str] | None = None
    # Draws a small random config for the fuzzer, which shrinks its integers towards 1.
    random_config: Callable[[Random], Mapping[str, Value]] | None = None
    # True to check and time the backward pass too, through autograd.
    backward: bool = False
    # The positions of the arguments that a call changes. By default: those that the reference does.
    mutates: Sequence[int] | None = None
    # {"atol": ..., "rtol": ...}, or a function of the case that gives it, for a fixed bound.
    tolerance: Tolerance | Callable[[Case], Tolerance] | None = None
    # check(output, expected, *arguments), in place of the comparison. To fail a call, it returns
    # False or the reason, or an assertion in it fails.
    check: Callable[..., Any] | None = None
    # True where infinities and NaN in the inputs have one right answer, so the fuzzer draws them.
    takes_infinities: bool = False

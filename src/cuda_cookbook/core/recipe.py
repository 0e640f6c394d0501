"""What a recipe declares. Fuzz, bench, profile, the pipeline and the site read nothing else."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.declaration import Case as Case
from cuda_cookbook.core.declaration import Draw as Draw
from cuda_cookbook.core.declaration import Implementation as Implementation
from cuda_cookbook.core.declaration import Value as Value
from cuda_cookbook.core.paths import PACKAGE

if TYPE_CHECKING:
    from cuda_cookbook.core.cards import Capability
    from cuda_cookbook.core.params import Params
    from cuda_cookbook.core.variant import Unit, Variant

# The tag of a case that asks for more than a candidate may have been written for. A candidate gets
# it only where `--only` has its name or this tag.
OPT_IN = "opt-in"


@dataclass(frozen=True)
class Arguments:
    """What one call receives. `inputs` may return a plain tuple when it has no keywords."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Baseline:
    """What a user would call instead. Raises UnsupportedError on arguments that it refuses."""

    name: str
    run: Implementation
    devices: tuple[str, ...] = ("cuda", "cpu")
    # Names or tags of the cases that it is timed on; None means all.
    timed_on: tuple[str, ...] | None = None
    # False for a curiosity, such as the CPU, that a speed-up must not be quoted against.
    rival: bool = True
    # True where it takes and returns CPU tensors even in a GPU run. The wall clock times it.
    on_host: bool = False
    # True for one that the harness makes from a user's reference. It is fuzzed only by name.
    is_derived: bool = False


@dataclass(frozen=True)
class Kernels:
    """How a built-in recipe reaches its CUDA variants."""

    variants: tuple[Variant, ...]
    # What running a variant on a case needs built; empty where it does not take the case.
    units: Callable[[Variant, Case, Capability], tuple[Unit, ...]]
    # A variant as an Implementation. It raises UnsupportedError and never falls back to PyTorch.
    bind: Callable[[Variant], Implementation]


@dataclass(frozen=True, kw_only=True)
class Recipe(public.Recipe):
    """What the built-in recipes may declare beyond a user's. Some fields take other forms here."""

    cases: Sequence[Case] | Callable[[Params], Sequence[Case]]  # type: ignore[assignment]
    inputs: Callable[[Case, Draw], Arguments | tuple[Any, ...]]  # type: ignore[assignment]
    baselines: Sequence[Baseline] | Mapping[str, Implementation] = ()  # type: ignore[assignment]
    flops: Callable[[Case], float] = field()
    bytes: Callable[[Case], float] = field()
    summary: str = ""
    # Those of "flops" and "bytes" that a user left out. They size the work, and are not published.
    estimated: tuple[str, ...] = ()
    # True where the yardstick is a running sum, so that no other order needs an allowance.
    yardstick_adds_in_order: bool = False
    # True where the only right output is the rounded reference, as in a copy or a single sum.
    exact: bool = False
    # True where the output's layout is the whole job, so that a view or a plain copy is wrong.
    contiguous_output: bool = False
    # False where two right runs may differ in their last bits, as with atomic sums.
    repeatable: bool = True
    # True where the host's time is the subject, so that the wall clock times every contender.
    host_bound: bool = False
    # Names or tags of the cases that a candidate gets unless others are asked for; None means all.
    candidate_cases: tuple[str, ...] | None = None
    kernels: Kernels | None = None
    # The candidates that `cc.check` or `cc.bench` was given, by name.
    functions: Mapping[str, Implementation] = field(default_factory=dict)

    @property
    def variants(self) -> tuple[Variant, ...]:
        return self.kernels.variants if self.kernels else ()

    def all_cases(self, params: Params) -> tuple[Case, ...]:
        return tuple(self.cases(params) if callable(self.cases) else self.cases)

    def counts(self, case: Case) -> tuple[float | None, float | None]:
        """The FLOP and the bytes, as far as the recipe states them."""
        return (
            None if "flops" in self.estimated else float(self.flops(case)),
            None if "bytes" in self.estimated else float(self.bytes(case)),
        )

    def is_stand_in(self, tags: Sequence[str]) -> bool:
        """Whether a case with these tags exists only so that a CPU has something to run."""
        return tuple(tags) == ("cpu",) and not self.host_bound

    def all_baselines(self) -> tuple[Baseline, ...]:
        if isinstance(self.baselines, Mapping):
            return tuple(Baseline(name, run) for name, run in self.baselines.items())
        return tuple(self.baselines)


def selects(names_or_tags: Sequence[str] | None, case: Case) -> bool:
    return names_or_tags is None or not {case.name, *case.tags}.isdisjoint(names_or_tags)


@dataclass(frozen=True)
class Lazy:
    module: str  # relative to cuda_cookbook, such as "ops.add.reference"
    name: str

    @property
    def file(self) -> Path:
        return PACKAGE / f"{self.module.replace('.', '/')}.py"

    @cached_property
    def function(self) -> Callable[..., Any]:
        return getattr(import_module(f"cuda_cookbook.{self.module}"), self.name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

"""A variant, which is a kernel and the one idea that it adds to its parent, and its units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from cuda_cookbook.core.cards import Capability, Card, Instructions, architecture
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.paths import CSRC

Config = Mapping[str, int | str]


@dataclass(frozen=True)
class Unit:
    """What is compiled at one time: one source file, one config, one architecture."""

    source: Path
    # Sorted (name, value) pairs; ("head_dim", 64) reaches the source as -DHEAD_DIM=64.
    config: tuple[tuple[str, int | str], ...]
    capability: Capability
    fast_math: bool = False
    # In a tuned unit, a spill or a serialised wgmma is a warning, and fails the project's CI.
    tuned: bool = False


def freeze(config: Config) -> tuple[tuple[str, int | str], ...]:
    return tuple(sorted((k, int(v) if isinstance(v, bool) else v) for k, v in config.items()))


CatalogueEntry = Literal["occupancy", "tensor-cores", "bank-conflicts", "unrolling", "cp-async"]


@dataclass(frozen=True)
class Variant:
    name: str
    idea: str
    source: str  # relative to csrc/
    parent: str | None = None
    config: Config = field(default_factory=dict)
    needs: Instructions = "fma"
    catalogue: CatalogueEntry | None = None
    # Names or tags of the cases that it is timed on; None means every case that it supports.
    timed_on: tuple[str, ...] | None = None
    # True where a `cc` op picks it on some card. `bench` times these by default.
    shipped: bool = False
    fast_math: bool = False
    tuned: bool = False

    def runs_on(self, capability: Capability) -> bool:
        return self.needs in architecture(capability).instructions

    def switch(
        self, name: str, idea: str, catalogue: CatalogueEntry | None = None, **config: int | str
    ) -> "Variant":
        """A child that is the same kernel with a switch changed."""
        return replace(
            self,
            name=name,
            idea=idea,
            parent=self.name,
            config={**self.config, **config},
            catalogue=catalogue,
        )

    def unit(self, capability: Capability, **for_problem: int | str) -> Unit:
        """The unit to build. The variant's own config wins over what the problem suggests."""
        config = freeze({**for_problem, **self.config})
        return Unit(CSRC / self.source, config, capability, self.fast_math, self.tuned)

    def units(
        self, capability: Capability, config_for: Callable[[Any, Any, Card], Config], problem: Any
    ) -> tuple[Unit, ...]:
        """What an op would build for the problem: one unit, or none if the variant refuses it."""
        try:
            config = config_for(self, problem, Card.of(capability))
        except UnsupportedError:
            return ()
        return (self.unit(capability, **config),) if self.runs_on(capability) else ()

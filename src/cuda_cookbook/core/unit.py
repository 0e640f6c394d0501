"""The unit of building: one source file, one config, one architecture."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

Config = Mapping[str, int | str]
Capability = tuple[int, int]

HOPPER: Capability = (9, 0)


@dataclass(frozen=True)
class Unit:
    source: Path
    # Sorted (name, value) pairs; ("head_dim", 64) reaches the source as -DHEAD_DIM=64.
    config: tuple[tuple[str, int | str], ...]
    capability: Capability
    fast_math: bool = False
    # In a tuned unit, a spill or a serialised wgmma fails the build.
    tuned: bool = False


def freeze(config: Config) -> tuple[tuple[str, int | str], ...]:
    return tuple(sorted((k, int(v) if isinstance(v, bool) else v) for k, v in config.items()))

"""From `--set tile=64,128 --set stages=2,3` to every combination."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod

from cuda_cookbook.core.errors import CookbookError

Overrides = dict[str, int | str]

MAX_POINTS = 1000  # also the largest job array that Slurm takes by default
VALUE = re.compile(r"[\w.:+-]+", re.ASCII)


def parse_grid(settings: Sequence[str]) -> list[Overrides]:
    axes: dict[str, list[int | str]] = {}
    for setting in settings:
        name, _, listed = (part.strip() for part in setting.partition("="))
        values = [value.strip() for value in listed.split(",")]
        if not (name.isidentifier() and all(map(VALUE.fullmatch, values))):
            raise CookbookError(
                f"--set takes NAME=VALUE,VALUE such as tile=64,128, not {setting!r}"
            )
        if name.lower() in map(str.lower, axes):
            raise CookbookError(f"--set names {name} twice; list its values with commas")
        axes[name] = list(dict.fromkeys(map(_typed, values)))
    if (count := prod(map(len, axes.values()))) > MAX_POINTS:
        raise CookbookError(f"the grid has {count:,} points, and the limit is {MAX_POINTS:,}")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _typed(value: str) -> int | str:
    return int(value) if re.fullmatch(r"[-+]?\d{1,18}", value) else value

"""How long each stage last took, against the time that a whole run may take."""

import time
from dataclasses import dataclass

from cuda_cookbook.core.files.text import write_atomically
from cuda_cookbook.harness.pipeline.layout import MEASUREMENTS, SECONDS, seconds_file
from cuda_cookbook.ops.registry import recipe_names

BUDGET_S = 8 * 60  # on an H100

# `build` is in neither, since compiling is outside the budget.
RECIPE_STAGES = (*MEASUREMENTS, "file")
SHARED_STAGES = ("env", "track", "docs")

# A longer pause after a stage means that the next one belongs to another run.
LONGEST_GAP_S = 5

Seconds = dict[str, float | None]  # by stage; None for one that has not run


@dataclass(frozen=True)
class Spending:
    by_recipe: dict[str, Seconds]
    shared: Seconds

    @property
    def total_s(self) -> float:
        groups = (*self.by_recipe.values(), self.shared)
        return sum(seconds or 0 for group in groups for seconds in group.values())


def seconds_since_last_stage() -> float:
    """Python's exit and start, and DVC's work between them, which the next stage is charged."""
    ends = (file.stat().st_mtime for file in SECONDS.glob("*"))
    gap_s = time.time() - max(ends, default=0)
    return gap_s if 0 < gap_s < LONGEST_GAP_S else 0


def record_seconds(seconds: float, stage: str, recipe: str | None = None) -> None:
    write_atomically(seconds_file(stage, recipe), f"{seconds:.1f}\n")


def read_spending() -> Spending:
    return Spending(
        {
            recipe: {stage: _seconds(stage, recipe) for stage in RECIPE_STAGES}
            for recipe in recipe_names()
        },
        {stage: _seconds(stage) for stage in SHARED_STAGES},
    )


def _seconds(stage: str, recipe: str | None = None) -> float | None:
    try:
        return float(seconds_file(stage, recipe).read_text())
    except (FileNotFoundError, ValueError):
        return None

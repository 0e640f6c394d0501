"""What the pipeline's last stage prints: where the time went."""

from cuda_cookbook.cli.table import table
from cuda_cookbook.harness.pipeline.budget import BUDGET_S, RECIPE_STAGES, Seconds, Spending


def budget_text(spending: Spending) -> str:
    rows = [[recipe, *_cells(stages)] for recipe, stages in spending.by_recipe.items()]
    lines = [
        table(["seconds", *RECIPE_STAGES], rows),
        ", ".join(map(" ".join, zip(spending.shared, _cells(spending.shared), strict=True))),
        f"The stages last took {spending.total_s:.0f} s, builds aside. "
        f"On an H100 a whole run may take {BUDGET_S} s.",
    ]
    if spending.total_s > BUDGET_S:
        lines.append(
            "That is over the budget: give a slow rung or baseline one case in `timed_on`."
        )
    return "\n".join(lines)


def _cells(stages: Seconds) -> list[str]:
    return ["-" if seconds is None else f"{seconds:.1f}" for seconds in stages.values()]

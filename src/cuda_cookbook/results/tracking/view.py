"""A saved view of MLflow's table of runs, which by default shows no metric."""

import json
from collections import Counter
from collections.abc import Sequence

from cuda_cookbook.results.tracking.runs import Run

KEY = "figures"
METRICS = (
    *("median_us", "speedup", "gain_over_parent", "median_low_us", "median_high_us"),
    *("ncu.tensor_percent", "ncu.dram_percent", "gpu.sm_clock_mhz", "gpu.temperature_c"),
)
RUN_NAME, IDEA = "attributes.`Run Name`", "params.`idea`"
METRIC_WIDTH_PX, RUN_NAME_WIDTH_PX, IDEA_WIDTH_PX = 130, 260, 600


def tag(runs: Sequence[Run]) -> dict[str, str]:
    """The experiment's tag that holds the view."""
    metrics = {f"metrics.`{name}`": METRIC_WIDTH_PX for name in METRICS}
    widths = {RUN_NAME: RUN_NAME_WIDTH_PX, **metrics, IDEA: IDEA_WIDTH_PX}
    view = {
        "selectedColumns": [*metrics, IDEA],
        "columnOrder": list(widths),
        "columnWidths": widths,
        "searchFilter": _ladder_filter(runs),
        "orderByKey": "metrics.`median_us`",
        "orderByAsc": True,
    }
    return {f"mlflow.sharedViewState.{KEY}": json.dumps(view)}


def _ladder_filter(runs: Sequence[Run]) -> str:
    """The ladder is on the case with the most runs. Other cases would bury it."""
    cases = Counter(str(run.params["case"]) for run in runs if "case" in run.params)
    case = max(cases, key=cases.__getitem__, default="")
    can_be_quoted = case and not set(case) & set("'\\")
    return f"params.`case` = '{case}'" if can_be_quoted else ""

"""The look that all plots share."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

OURS = "#0b7a75"
LOSS = "#c8553d"
RIVAL = "#6b7280"
SERIES = (OURS, "#e08e0b", "#3b6fd4", LOSS, "#8e5bb5", "#5a9e2f", RIVAL, "#b5835b")

# Narrow, so that the text is still legible when a phone scales the plot down.
WIDTH_INCHES = 6.4
ROW_INCHES = 0.27
_FEW_DECADES = 300

_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "svg.fonttype": "none",
    "svg.hashsalt": "cookbook",  # the same plot gives the same bytes
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
}


@dataclass
class Canvas:
    axes: Axes
    svg: str = ""  # filled when the `with` block ends


@contextmanager
def canvas(title: str, height_inches: float = 3.8) -> Iterator[Canvas]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
        figure.suptitle(title, x=0.01, ha="left", fontsize=10.5, fontweight="bold")
        drawing = Canvas(figure.subplots())
        yield drawing
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        drawing.svg = re.sub(r"[\x00-\x08\x0b-\x1f]", " ", text.getvalue())  # XML forbids these


def height_for(rows: int) -> float:
    return 1.05 + ROW_INCHES * rows


def label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def plain_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    if high < _FEW_DECADES * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())

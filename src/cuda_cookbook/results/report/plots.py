"""Plots as static SVG text. Needs matplotlib."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from cuda_cookbook.results.receipts.bench import Ceilings, Speedup
from cuda_cookbook.results.receipts.profile import RooflinePoint

OURS = "#0b7a75"
LOSS = "#c8553d"
RIVAL = "#6b7280"
SERIES = (OURS, "#e08e0b", "#3b6fd4", LOSS, "#8e5bb5", "#5a9e2f", RIVAL, "#b5835b")

# Narrow, so that the text is still legible when a phone scales the plot down.
WIDTH_INCHES = 6.4
ROW_INCHES = 0.27
_FEW_DECADES = 300
_ROOM_FOR_NOTES = 1.42
_ROOF_MARGIN = 3  # a factor, on logarithmic axes
# An axis whose values span more than this factor is logarithmic.
_LOG_LATENCY_SPAN, _LOG_SPEED_SPAN = 10, 100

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


@dataclass(frozen=True)
class Bar:
    label: str
    speedup: Speedup
    note: str
    is_loss: bool


@matplotlib.rc_context(_STYLE)
def speedup_plot(bars: Sequence[Bar], title: str, axis_label: str) -> str:
    axes = _axes(title, _height_for(len(bars)))
    for row, bar in enumerate(bars):
        ratio, (low, high) = bar.speedup.ratio, bar.speedup.ci95
        axes.barh(row, ratio, 0.68, color=LOSS if bar.is_loss else OURS)
        axes.plot([low, high], [row, row], color="black", linewidth=1.2)
        axes.annotate(
            bar.note,
            (max(ratio, high), row),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            fontsize=9,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.6},
        )
    axes.axvline(1, color=RIVAL, linestyle="--", linewidth=1.2)
    widest = max(1, *(bar.speedup.ratio for bar in bars))
    axes.set_xlim(0, widest * _ROOM_FOR_NOTES)
    axes.set_xlabel(axis_label)
    _label_rows(axes, [bar.label for bar in bars])
    return _svg(axes)


@matplotlib.rc_context(_STYLE)
def latency_plot(rows: Mapping[str, Sequence[float]], title: str) -> str:
    """`rows` maps a label to its samples in microseconds. The black tick is the median."""
    axes = _axes(title, _height_for(len(rows)) + 0.1 * len(rows))
    for row, samples in enumerate(rows.values()):
        in_order_taken = np.linspace(row - 0.3, row + 0.3, len(samples))
        axes.plot(samples, in_order_taken, ".", color=OURS, alpha=0.45, markersize=4)
        axes.vlines(np.median(samples), row - 0.4, row + 0.4, color="black", zorder=3)
    if max(map(max, rows.values())) > _LOG_LATENCY_SPAN * min(map(min, rows.values())):
        axes.set_xscale("log")
        _plain_log_ticks(axes.xaxis)
    axes.set_xlabel("µs a call")
    _label_rows(axes, list(rows))
    return _svg(axes)


@matplotlib.rc_context(_STYLE)
def size_plot(
    series: Mapping[str, Sequence[tuple[float, float]]],
    title: str,
    x_label: str,
    y_label: str,
    *,
    joined: bool,
) -> str:
    """Points are `joined` only where they are one problem at several sizes."""
    axes = _axes(title, 4.0)
    for points, colour, marker in zip(series.values(), cycle(SERIES), cycle("osD^v")):
        line = "-" if joined else ""
        axes.plot(*zip(*sorted(points), strict=True), marker + line, color=colour, markersize=4)
    axes.set(xscale="log", xlabel=x_label, ylabel=y_label)
    _plain_log_ticks(axes.xaxis)
    speeds = [speed for points in series.values() for _, speed in points]
    if joined and max(speeds) > _LOG_SPEED_SPAN * min(speeds):
        axes.set_yscale("log")
        _plain_log_ticks(axes.yaxis)
    else:
        axes.set_ylim(bottom=0)
    axes.grid()
    axes.figure.legend(axes.lines, list(series), loc="outside lower center", ncols=3, fontsize=9)
    return _svg(axes)


@matplotlib.rc_context(_STYLE)
def roofline_plot(
    roofs: Mapping[str, Ceilings], points: Mapping[str, RooflinePoint], title: str
) -> str:
    ridges = [roof.gflop_per_s / roof.gb_per_s for roof in roofs.values()]
    intensities = [*ridges, *(point.flop_per_byte for point in points.values())]
    left, right = (
        min(intensities) / (_ROOF_MARGIN if points else 100),
        max(intensities) * _ROOF_MARGIN,
    )
    axes = _axes(title, max(3.8, 0.72 * _height_for(len(points))))
    colours = [RIVAL] if len(roofs) == 1 else SERIES
    for (name, roof), ridge, colour in zip(roofs.items(), ridges, colours, strict=False):
        span = np.array([left, ridge, right])
        top = np.minimum(span * roof.gb_per_s, roof.gflop_per_s) / 1000
        axes.loglog(span, top, color=colour, linewidth=2, label=name)

    # Points lie close together, so their names stand in a column beside the plot.
    ranked = sorted(points.items(), key=lambda item: item[1].gflop_per_s)
    for rank, (name, point) in enumerate(ranked):
        place = (point.flop_per_byte, point.gflop_per_s / 1000)
        axes.plot(*place, "o", color=OURS, markersize=5, zorder=3)
        axes.annotate(
            name,
            place,
            xytext=(1.04, (rank + 0.5) / len(ranked)),
            textcoords="axes fraction",
            va="center",
            fontsize=9,
            arrowprops={"arrowstyle": "-", "color": "#cbd0d8", "lw": 0.7, "relpos": (0, 0.5)},
        )
    axes.set(xlim=(left, right), xlabel="FLOP for each byte of DRAM traffic", ylabel="TFLOP/s")
    axes.grid()
    axes.legend(loc="upper left" if points else "lower right", fontsize=9)
    _plain_log_ticks(axes.xaxis)
    _plain_log_ticks(axes.yaxis)
    return _svg(axes)


def _axes(title: str, height_inches: float) -> Axes:
    figure = Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=10.5, fontweight="bold")
    return figure.subplots()


def _svg(axes: Any) -> str:
    text = io.StringIO()
    axes.figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return re.sub(r"[\x00-\x08\x0b-\x1f]", " ", text.getvalue())  # XML forbids these


def _height_for(rows: int) -> float:
    return 1.05 + ROW_INCHES * rows


def _label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _plain_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    if high < _FEW_DECADES * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())

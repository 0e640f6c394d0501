"""Kernels under a card's two ceilings."""

from collections.abc import Mapping

import numpy as np

from cuda_cookbook.results.receipts.bench import Ceilings
from cuda_cookbook.results.receipts.profile import RooflinePoint
from cuda_cookbook.results.report.plots.canvas import (
    OURS,
    RIVAL,
    SERIES,
    canvas,
    height_for,
    plain_log_ticks,
)

_MARGIN = 3  # a factor, on these logarithmic axes


def roofline_plot(
    roofs: Mapping[str, Ceilings], points: Mapping[str, RooflinePoint], title: str
) -> str:
    ridges = [roof.gflop_per_s / roof.gb_per_s for roof in roofs.values()]
    intensities = [*ridges, *(point.flop_per_byte for point in points.values())]
    left, right = min(intensities) / (_MARGIN if points else 100), max(intensities) * _MARGIN
    with canvas(title, max(3.8, 0.72 * height_for(len(points)))) as drawing:
        axes = drawing.axes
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
        plain_log_ticks(axes.xaxis)
        plain_log_ticks(axes.yaxis)
    return drawing.svg

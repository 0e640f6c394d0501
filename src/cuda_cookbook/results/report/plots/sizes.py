"""Speed against the size of the problem."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from cuda_cookbook.results.report.plots.canvas import SERIES, canvas, plain_log_ticks

_LOG_SCALE_SPAN = 100


def size_plot(
    series: Mapping[str, Sequence[tuple[float, float]]],
    title: str,
    x_label: str,
    y_label: str,
    *,
    joined: bool,
) -> str:
    """Points are `joined` only where they are one problem at several sizes."""
    with canvas(title, 4.0) as drawing:
        axes = drawing.axes
        for points, colour, marker in zip(series.values(), cycle(SERIES), cycle("osD^v")):
            line = "-" if joined else ""
            axes.plot(*zip(*sorted(points), strict=True), marker + line, color=colour, markersize=4)
        axes.set(xscale="log", xlabel=x_label, ylabel=y_label)
        plain_log_ticks(axes.xaxis)
        speeds = [speed for points in series.values() for _, speed in points]
        if joined and max(speeds) > _LOG_SCALE_SPAN * min(speeds):
            axes.set_yscale("log")
            plain_log_ticks(axes.yaxis)
        else:
            axes.set_ylim(bottom=0)
        axes.grid()
        axes.figure.legend(
            axes.lines, list(series), loc="outside lower center", ncols=3, fontsize=9
        )
    return drawing.svg

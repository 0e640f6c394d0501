"""Every sample of a timing, so that a reader sees the spread and the outliers."""

from collections.abc import Mapping, Sequence

import numpy as np

from cuda_cookbook.results.report.plots.canvas import (
    OURS,
    canvas,
    height_for,
    label_rows,
    plain_log_ticks,
)

_LOG_SCALE_SPAN = 10


def latency_plot(rows: Mapping[str, Sequence[float]], title: str) -> str:
    """`rows` maps a label to its samples in microseconds. The black tick is the median."""
    with canvas(title, height_for(len(rows)) + 0.1 * len(rows)) as drawing:
        axes = drawing.axes
        for row, samples in enumerate(rows.values()):
            in_order_taken = np.linspace(row - 0.3, row + 0.3, len(samples))
            axes.plot(samples, in_order_taken, ".", color=OURS, alpha=0.45, markersize=4)
            axes.vlines(np.median(samples), row - 0.4, row + 0.4, color="black", zorder=3)
        if max(map(max, rows.values())) > _LOG_SCALE_SPAN * min(map(min, rows.values())):
            axes.set_xscale("log")
            plain_log_ticks(axes.xaxis)
        axes.set_xlabel("µs a call")
        label_rows(axes, list(rows))
    return drawing.svg

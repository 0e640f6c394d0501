"""Speed-ups as bars against a line at 1: a ladder's rungs, or one kernel's cases."""

from collections.abc import Sequence
from dataclasses import dataclass

from cuda_cookbook.results.receipts.bench import Speedup
from cuda_cookbook.results.report.plots.canvas import (
    LOSS,
    OURS,
    RIVAL,
    canvas,
    height_for,
    label_rows,
)

_ROOM_FOR_NOTES = 1.42


@dataclass(frozen=True)
class Bar:
    label: str
    speedup: Speedup
    note: str
    is_loss: bool


def speedup_plot(bars: Sequence[Bar], title: str, axis_label: str) -> str:
    with canvas(title, height_for(len(bars))) as drawing:
        axes = drawing.axes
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
        label_rows(axes, [bar.label for bar in bars])
    return drawing.svg

"""Chooses which receipts go into each plot. Needs matplotlib."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from cuda_cookbook.core.recipe import Recipe
from cuda_cookbook.results.receipts.bench import Ceilings
from cuda_cookbook.results.receipts.common import Header
from cuda_cookbook.results.receipts.profile import ProfileReceipt, RooflinePoint
from cuda_cookbook.results.receipts.store import file_name
from cuda_cookbook.results.report.evidence import Card, Filed, Timed
from cuda_cookbook.results.report.figures import is_compute_heavy, show_ratio, show_time
from cuda_cookbook.results.report.ladder import Rung, ladders_of, shipped_timings, verdict_on
from cuda_cookbook.results.report.plots import (
    Bar,
    latency_plot,
    roofline_plot,
    size_plot,
    speedup_plot,
)

SIZES_TAG = "sizes"
_FEWEST_POINTS = 3
# A contender more than this many times slower would squeeze the others' spread into a line.
_LATENCY_SPAN = 2.5


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str
    sources: tuple[Filed[Header], ...]

    @property
    def file_name(self) -> str:
        return f"{file_name(self.title)}.svg"


def recipe_charts(card: Card, recipe: Recipe) -> Iterator[Chart]:
    ladders = ladders_of(card, recipe)
    charts = (
        *(ladder_chart(card, recipe, case, rungs) for case, rungs in ladders.items()),
        *(latency_chart(card, recipe, case) for case in list(ladders)[:1]),
        roofline_chart(card, recipe),
        size_chart(card, recipe),
    )
    return filter(None, charts)


def ladder_chart(card: Card, recipe: Recipe, case: str, rungs: Sequence[Rung]) -> Chart | None:
    bars, sources = [], []
    for rung in rungs:
        if rung.timed and (rival := rung.timed.speedup()):
            gain = rung.gain
            note = show_time(rung.timed.median_us) + (f", {show_ratio(gain.ratio)}" if gain else "")
            is_loss = gain is not None and verdict_on(gain) == "loses"
            bars.append(Bar(rung.variant.name, rival, note, is_loss))
            sources.append(rung.timed.source)
    if len(bars) < 2:
        return None
    title = f"{recipe.name} on {case}, {card.name.upper()}: time, and gain over the parent"
    axis_label = f"speed, where {bars[0].speedup.against} is 1"
    return Chart(title, speedup_plot(bars, title, axis_label), tuple(sources))


def cases_chart(card: Card, recipe: Recipe, timings: Sequence[Timed]) -> Chart | None:
    bars = [
        Bar(
            timed.case,
            rival,
            f"{show_ratio(rival.ratio)}, {show_time(timed.median_us)}",
            rival.ratio < 1,
        )
        for timed in timings
        if (rival := timed.speedup())
    ]
    if not bars:
        return None
    title = f"Our {recipe.name} against PyTorch's fastest, {card.name.upper()}"
    svg = speedup_plot(bars, title, "speed-up over the fastest baseline")
    return Chart(title, svg, tuple(timed.source for timed in timings))


def latency_chart(card: Card, recipe: Recipe, case: str) -> Chart | None:
    timings = sorted(
        (timed for timed in _leaders(recipe, card.timings(recipe.name)) if timed.case == case),
        key=lambda timed: timed.median_us,
    )
    if not timings:
        return None
    timings = [t for t in timings if t.median_us <= _LATENCY_SPAN * timings[0].median_us]
    rows = {timed.subject: list(chain(*timed.timing.samples_us)) for timed in timings}
    title = f"{recipe.name} on {case}, {card.name.upper()}: every sample of the fastest"
    return Chart(title, latency_plot(rows, title), tuple(timed.source for timed in timings))


def roofline_chart(card: Card, recipe: Recipe) -> Chart | None:
    roofs: dict[str, Ceilings] = {}
    points: dict[str, RooflinePoint] = {}
    sources = []
    for source in card.each(ProfileReceipt, recipe.name):
        profiled = source.receipt.cases[0]
        if profiled.roofline and profiled.ceilings:
            roofs[f"{profiled.ceilings.gflop_per_s / 1000:,.0f} TFLOP/s"] = profiled.ceilings
            points[source.receipt.subject.label] = profiled.roofline
            sources.append(source)
    if recipe.host_bound or not points:
        return None
    title = f"{recipe.name} on the roofline, {card.name.upper()}"
    return Chart(title, roofline_plot(roofs, points, title), tuple(sources))


def size_chart(card: Card, recipe: Recipe) -> Chart | None:
    """Lines through the cases that differ in one size; failing those, every case as a point."""
    # Stand-ins are too small to belong to any series.
    every = [t for t in card.timings(recipe.name) if not recipe.is_stand_in(t.entry.case.tags)]
    if recipe.host_bound or not every:
        return None
    headline = (shipped_timings(card, recipe) or every)[0].entry
    strides = [timed for timed in every if "stride" in timed.entry.case.config]
    lines = strides or [timed for timed in every if SIZES_TAG in timed.entry.case.tags]
    timings = lines or [
        timed
        for timed in _leaders(recipe, every)
        if timed.entry.ceilings == headline.ceilings  # one precision
    ]
    in_flops = any(map(is_compute_heavy, timings))
    series: dict[str, list[tuple[float, float]]] = {}
    for timed in timings:
        entry, rates = timed.entry, timed.timing.statistics
        size = (entry.flops or 0) / 1e9 if in_flops else (entry.bytes or 0) / 1e6
        x = float(entry.case.config["stride"]) if strides else size
        y = (rates.gflop_per_s or 0) / 1e3 if in_flops else rates.gb_per_s or 0
        if x > 0 and y > 0:
            series.setdefault(timed.subject, []).append((x, y))
    series = {name: xy for name, xy in series.items() if len(dict(xy)) >= _FEWEST_POINTS}
    if not series:
        return None
    x_label = "stride, in elements" if strides else "GFLOP a call" if in_flops else "MB a call"
    title = f"{recipe.name}, {card.name.upper()}: speed against {'stride' if strides else 'size'}"
    svg = size_plot(series, title, x_label, "TFLOP/s" if in_flops else "GB/s", joined=bool(lines))
    return Chart(title, svg, tuple(timed.source for timed in timings if timed.subject in series))


def _leaders(recipe: Recipe, timings: Sequence[Timed]) -> list[Timed]:
    """All but the teaching rungs."""
    lower = {variant.name for variant in recipe.variants if not variant.shipped}
    return [timed for timed in timings if timed.subject not in lower]

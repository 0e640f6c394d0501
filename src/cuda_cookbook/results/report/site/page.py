"""What a page's template can call. Every figure comes from a receipt, and links to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path, PurePosixPath
from typing import Any

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.results.ceilings import maker_ceilings
from cuda_cookbook.results.metrics import show_metric
from cuda_cookbook.results.receipts.profile import Metrics, ProfileReceipt
from cuda_cookbook.results.report import charts, details, tables
from cuda_cookbook.results.report.charts import Chart
from cuda_cookbook.results.report.evidence import Card, MissingReceipt, Timed
from cuda_cookbook.results.report.figures import Figure, Table, show_rate, speedup_of, time_of
from cuda_cookbook.results.report.ladder import all_recipes, gain_of, shipped_timings
from cuda_cookbook.results.report.markdown import Markdown, escape
from cuda_cookbook.results.report.plots import roofline_plot
from cuda_cookbook.results.report.site import excerpts, model_macros

PLOTS = "plots"
NO_RECEIPT = '<span class="stale">no receipt</span>'


@dataclass
class Site:
    cards: Sequence[Card]  # the first is the one that the text quotes
    params: Params
    folder: Path  # where the rendered pages go
    missing: list[str] = field(default_factory=list)


def macro(method: Callable[..., str]) -> Callable[..., str]:
    """Notes a missing receipt and goes on, so that one build names them all."""

    @wraps(method)
    def noting(page: Page, *arguments: Any, **keywords: Any) -> str:
        try:
            return method(page, *arguments, **keywords)
        except MissingReceipt as error:
            return page.note_missing(str(error))

    noting.is_macro = True  # type: ignore[attr-defined]
    return noting


class Page:
    def __init__(self, site: Site, path: PurePosixPath) -> None:
        self.site, self.path = site, path
        self.card = site.cards[0]
        self.to_docs = "../" * len(path.parent.parts)
        self.markdown = Markdown(self.to_docs)

    def macros(self) -> dict[str, Callable[..., str]]:
        names = (
            n for cls in type(self).mro() for n, m in vars(cls).items() if hasattr(m, "is_macro")
        )
        return {name: getattr(self, name) for name in names}

    def note_missing(self, what: str) -> str:
        self.site.missing.append(f"{self.path}: {what}")
        return NO_RECEIPT

    @macro
    def time(self, recipe: str, subject: str, case: str | None = None) -> str:
        return self.markdown.cell(time_of(self._timed(recipe, subject, case)))

    @macro
    def rate(self, recipe: str, subject: str, case: str | None = None) -> str:
        timed = self._timed(recipe, subject, case)
        return self.markdown.cell(Figure(show_rate(timed), timed.source))

    @macro
    def speedup(
        self, recipe: str, subject: str, case: str | None = None, against: str | None = None
    ) -> str:
        timed = self._timed(recipe, subject, case)
        figure = speedup_of(timed, timed.speedup(against))
        if figure is None:
            rival = against or "a baseline"
            raise MissingReceipt(f"{recipe}:{subject} was not timed beside {rival} on {timed.case}")
        return self.markdown.cell(figure)

    @macro
    def gain(self, recipe: str, variant: str, case: str | None = None) -> str:
        """Over its parent, on the named case or else the first that they share."""
        declared = {rung.name: rung for rung in built_in_recipe(recipe).variants}.get(variant)
        for timed in self.card.timings(recipe):
            is_wanted = timed.subject == variant and case in (None, timed.case)
            if declared and is_wanted and (gain := gain_of(declared, timed)):
                return self.markdown.cell(speedup_of(timed, gain))
        raise MissingReceipt(f"{recipe}:{variant} was not timed beside its parent")

    @macro
    def metric(self, recipe: str, subject: str, field: str, case: str | None = None) -> str:
        if field not in Metrics.model_fields:
            raise CookbookError(f"a profile has no {field}: {', '.join(Metrics.model_fields)}")
        if source := self.card.find(ProfileReceipt, recipe, subject):
            for profiled in source.receipt.cases:
                if case in (None, profiled.case.name):
                    return self.markdown.cell(Figure(show_metric(profiled.metrics, field), source))
        raise MissingReceipt(f"{recipe}:{subject} was not profiled on {case or 'any case'}")

    @macro
    def code(self, path: str, name: str | None = None) -> str:
        return excerpts.code(path, name)

    @macro
    def comparison(self, recipe: str, only: Sequence[str] | None = None) -> str:
        return self.table(tables.comparison_table(self._shipped(recipe, only)))

    @macro
    def comparison_plot(self, recipe: str, only: Sequence[str] | None = None) -> str:
        timings = self._shipped(recipe, only)
        return self.chart(charts.cases_chart(self.card, built_in_recipe(recipe), timings))

    @macro
    def contenders(self, recipe: str, case: str) -> str:
        timings = (timed for timed in self.card.timings(recipe) if timed.case == case)
        table = tables.case_table(sorted(timings, key=lambda timed: -timed.median_us))
        if built_in_recipe(recipe).host_bound:  # rates and errors are beside the point
            table = Table(table.header[:2], [row[:2] for row in table.rows])
        return self.table(table)

    @macro
    def counters(self, recipe: str, only: Sequence[str] | None = None, **columns: str) -> str:
        table = tables.counters_table(self.card, built_in_recipe(recipe), columns)
        rows = [row for row in table.rows if only is None or row[0] in only]
        return self.table(Table(table.header, rows))

    @macro
    def tails(self, recipe: str, subject: str | None = None) -> str:
        return self.table(details.tails_table(self.card, built_in_recipe(recipe), subject))

    @macro
    def launches(self, recipe: str, only: Sequence[str] | None = None) -> str:
        return self.table(details.launches_table(self.card, built_in_recipe(recipe), only))

    @macro
    def headline(self, card: Card | None = None) -> str:
        return self.table(tables.headline_table(card or self.card, all_recipes()))

    @macro
    def models(self, part: str, row: str | None = None) -> str:
        return model_macros.show_models(self, part, row)

    @macro
    def catalogue(self) -> str:
        return self.table(tables.catalogue_table(self.card, all_recipes()))

    @macro
    def latency_plot(self, recipe: str, case: str) -> str:
        return self.chart(charts.latency_chart(self.card, built_in_recipe(recipe), case))

    @macro
    def size_plot(self, recipe: str) -> str:
        return self.chart(charts.size_chart(self.card, built_in_recipe(recipe)))

    @macro
    def makers_roofline(self, precision: str, *gpus: str) -> str:
        roofs = {gpu: roof for gpu in gpus if (roof := maker_ceilings(gpu, precision))}
        title = f"The {precision} roofline, from the data sheets"
        return self.chart(Chart(title, roofline_plot(roofs, {}, title), ()))

    @macro
    def table(self, table: Table) -> str:
        if not table.rows:
            raise MissingReceipt(f"{self.card.name} has no figures for a table")
        return self.markdown.table(table)

    @macro
    def chart(self, chart: Chart | None) -> str:
        if chart is None:
            raise MissingReceipt(f"{self.card.name} has no figures for a plot")
        sources = {source.path: source for source in chart.sources}.values()
        links = ", ".join(self.markdown.cell(Figure(s.receipt.subject.label, s)) for s in sources)
        return self.show_chart(chart, f"{self.to_docs}{PLOTS}/{chart.file_name}", links)

    def show_chart(self, chart: Chart, target: str, links: str) -> str:
        file = self.site.folder / PLOTS / chart.file_name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(chart.svg, encoding="utf-8")
        image = f"[![{escape(chart.title)}]({target}){{.plot}}]({target})"
        return f"{image}\n\nReceipts: {links}\n{{.sources}}" if links else image

    def _timed(self, recipe: str, subject: str, case: str | None) -> Timed:
        first = built_in_recipe(recipe).all_cases(self.site.params)[0]
        return self.card.timed(recipe, subject, case or first.name)

    def _shipped(self, recipe: str, only: Sequence[str] | None) -> list[Timed]:
        return [
            timed
            for timed in shipped_timings(self.card, built_in_recipe(recipe))
            if only is None or {timed.case, *timed.entry.case.tags} & set(only)
        ]

"""What the templates of the recipe pages and rung pages are given."""

from collections.abc import Sequence
from typing import Any

from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.results.metrics import FURTHER_METRICS, RULES_OF_THUMB, show_metric
from cuda_cookbook.results.receipts.bench import BenchReceipt
from cuda_cookbook.results.report import charts
from cuda_cookbook.results.report.evidence import Card, Timed
from cuda_cookbook.results.report.figures import Cell, Figure, Table, show_rate, speedup_of, time_of
from cuda_cookbook.results.report.ladder import Rung, ladders_of, shipped_timings, verdict_on
from cuda_cookbook.results.report.site.changes import code_change
from cuda_cookbook.results.report.site.excerpts import split_opening_comment
from cuda_cookbook.results.report.tables import comparison_table, ladder_table


def recipe_context(recipe: Recipe, cards: Sequence[Card]) -> dict[str, Any]:
    card, *others = cards
    shipped = shipped_timings(card, recipe)
    return {
        "declared": recipe,
        "ladders": _ladders(card, recipe),
        "other_cards": [(c, found) for c in others if (found := _ladders(c, recipe))],
        "roofline": charts.roofline_chart(card, recipe),
        "sizes": charts.size_chart(card, recipe),
        "results": comparison_table(shipped),
        "shapes": Table(("case", "config"), [[t.case, _config_of(t)] for t in shipped]),
    }


def rung_context(recipe: Recipe, rung: Rung, parent: Rung | None) -> dict[str, Any]:
    variant, timed = rung.variant, rung.timed
    is_new_file = parent is None or parent.variant.source != variant.source
    case = Case(**timed.entry.case.model_dump()) if timed else None
    return {
        "declared": recipe,
        "rung": rung,
        "parent": parent,
        "comment": split_opening_comment(CSRC / variant.source)[0] if is_new_file else "",
        "change": code_change(recipe, variant, parent.variant if parent else None, case),
        "took": timed and time_of(timed),
        "reached": timed and Figure(show_rate(timed), timed.source),
        "gain": timed and speedup_of(timed, rung.gain),
        "verdict": rung.gain and verdict_on(rung.gain),
        "metrics": _metrics([parent, rung] if parent else [rung]),
    }


def own_timings(card: Card, built_in: set[str]) -> dict[str, Table]:
    """Candidates, and users' own recipes, by recipe."""
    recipes = dict.fromkeys(filed.receipt.recipe for filed in card.each(BenchReceipt))
    tables = {
        recipe: comparison_table(
            timed
            for timed in card.timings(recipe)
            if timed.source.receipt.subject.kind == "candidate" or recipe not in built_in
        )
        for recipe in recipes
    }
    return {recipe: table for recipe, table in tables.items() if table.rows}


def _config_of(timed: Timed) -> str:
    case = timed.entry.case
    sizes = (f"{key} {value}" for key, value in case.config.items())
    return ", ".join([*sizes, case.values, case.layout])


def _ladders(card: Card, recipe: Recipe) -> list[tuple[str, Table, charts.Chart | None]]:
    return [
        (case, ladder_table(recipe, rungs), charts.ladder_chart(card, recipe, case, rungs))
        for case, rungs in ladders_of(card, recipe).items()
    ]


def _metrics(rungs: list[Rung]) -> Table:
    profiles = [(r.variant.name, r.profile, r.profiled) for r in rungs if r.profile and r.profiled]
    labels = {rule.field: rule.label for rule in RULES_OF_THUMB} | {
        field: label
        for field, label in FURTHER_METRICS.items()
        if any(getattr(profiled.metrics, field) for _, _, profiled in profiles)
    }
    rows: list[list[Cell]] = [
        [label, *(Figure(show_metric(p.metrics, field), source) for _, source, p in profiles)]
        for field, label in labels.items()
    ]
    cases_differ = len({profiled.case.name for _, _, profiled in profiles}) > 1
    names = (f"{name} on {p.case.name}" if cases_differ else name for name, _, p in profiles)
    return Table(("metric", *names), rows)

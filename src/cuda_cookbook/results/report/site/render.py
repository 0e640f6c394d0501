"""Renders docs/ and the generated recipe pages into a folder of plain Markdown."""

import shutil
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import jinja2

from cuda_cookbook.core.cards import ARCHITECTURES
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names
from cuda_cookbook.results.limits import ADVICE
from cuda_cookbook.results.metrics import COUNTERS, FURTHER_METRICS, RULES_OF_THUMB, show_metric
from cuda_cookbook.results.receipts.bench import BenchReceipt
from cuda_cookbook.results.receipts.calibration import CalibrationReceipt
from cuda_cookbook.results.report import charts
from cuda_cookbook.results.report.evidence import Card, Timed
from cuda_cookbook.results.report.figures import (
    Cell,
    Figure,
    RungName,
    Table,
    show_rate,
    speedup_of,
    time_of,
)
from cuda_cookbook.results.report.ladder import (
    Rung,
    all_recipes,
    ladders_of,
    rungs_of,
    shipped_timings,
    verdict_on,
)
from cuda_cookbook.results.report.markdown import escape, fenced, prose
from cuda_cookbook.results.report.readme import LEGEND, conditions
from cuda_cookbook.results.report.site import reference
from cuda_cookbook.results.report.site.excerpts import code, code_change, split_opening_comment
from cuda_cookbook.results.report.site.page import Page, Site
from cuda_cookbook.results.report.tables import comparison_table, headline_table, ladder_table

TEMPLATES = "templates"


class Renderer:
    def __init__(self, site: Site, docs: Path, parser: ArgumentParser) -> None:
        self._site, self._docs = site, docs
        self._jinja = jinja2.Environment(
            loader=jinja2.FileSystemLoader(docs),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        self._jinja.filters |= {
            "text": escape,
            "prose": prose,
            "fenced": fenced,
            "sentence": _sentence,
        }
        self._jinja.globals |= {
            "Figure": Figure,
            "RungName": RungName,
            "advice": ADVICE,
            "architectures": ARCHITECTURES,
            "card": site.cards[0],
            "cards": site.cards,
            "code": code,
            "command_line": lambda: reference.command_line(parser),
            "conditions": conditions,
            "counter_names": COUNTERS,
            "has_our_kernels": lambda card: bool(headline_table(card, all_recipes()).rows),
            "legend": LEGEND,
            "own_timings": lambda card: _own_timings(card, set(recipe_names())),
            "packages": reference.packages,
            "python_api": reference.python_api,
            "recipes": all_recipes(),
            "rules_of_thumb": RULES_OF_THUMB,
            "schema": reference.schema,
        }

    def render_all(self) -> None:
        for file in sorted(self._docs.rglob("*.*")):
            path = PurePosixPath(file.relative_to(self._docs))
            if path.parts[0] == TEMPLATES:
                continue
            if path.suffix == ".md":
                self._write(path, str(path))
            else:
                (self._site.folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, self._site.folder / path)
        for recipe in all_recipes():
            self._write_recipe(recipe)

    def _write_recipe(self, recipe: Recipe) -> None:
        path = PurePosixPath(f"recipes/{recipe.name}.md")
        if not (self._docs / path).exists():
            self._write(path, f"{TEMPLATES}/plain-recipe.md", declared=recipe)
        card = self._site.cards[0]
        rungs = {rung.variant.name: rung for rung in rungs_of(card, recipe)}
        for name, rung in rungs.items():
            self._site.missing += [
                f"{card.name}/{recipe.name}/{name}.{kind}.json" for kind in rung.missing
            ]
            context = _rung_context(recipe, rung, rungs.get(rung.variant.parent or ""))
            self._write(path.with_suffix("") / f"{name}.md", f"{TEMPLATES}/rung.md", **context)

    def _write(self, path: PurePosixPath, template: str, **context: Any) -> None:
        page = Page(self._site, path)
        macros = {**page.macros(), "cell": page.markdown.cell}

        def recipe(name: str) -> str:
            found = _recipe_context(built_in_recipe(name), self._site.cards)
            return self._jinja.get_template(f"{TEMPLATES}/recipe.md").render(**macros, **found)

        def calibration(part: str) -> str:
            tables = self._jinja.get_template(f"{TEMPLATES}/calibration.md").make_module(macros)
            for source in page.card.each(CalibrationReceipt):
                if getattr(source.receipt, part):
                    return getattr(tables, part)(source)
            return page.note_missing(f"no {part} calibration; `cookbook calibrate` makes it")

        context |= {"recipe": recipe, "calibration": calibration}
        try:
            text = self._jinja.get_template(template).render(**macros, **context)
        except (jinja2.TemplateError, CookbookError, TypeError) as error:
            line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise CookbookError(f"docs/{template}{line}: {error}") from error
        file = self._site.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


def _sentence(text: str) -> str:
    is_word = text.partition(" ")[0].rstrip(",:").isalpha()  # and no name such as cp.async
    return escape((text[0].upper() + text[1:] if is_word else text).removesuffix(".") + ".")


def _recipe_context(recipe: Recipe, cards: Sequence[Card]) -> dict[str, Any]:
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


def _rung_context(recipe: Recipe, rung: Rung, parent: Rung | None) -> dict[str, Any]:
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


def _own_timings(card: Card, built_in: set[str]) -> dict[str, Table]:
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

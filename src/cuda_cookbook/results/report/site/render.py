"""Renders docs/ and the generated recipe pages into a folder of plain Markdown."""

import shutil
from argparse import ArgumentParser
from pathlib import Path, PurePosixPath
from typing import Any

import jinja2

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Recipe
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names
from cuda_cookbook.results.limits import ADVICE
from cuda_cookbook.results.metrics import COUNTERS, RULES_OF_THUMB
from cuda_cookbook.results.report.figures import Figure, RungName
from cuda_cookbook.results.report.ladder import all_recipes, rungs_of
from cuda_cookbook.results.report.markdown import escape, fenced, prose
from cuda_cookbook.results.report.readme import LEGEND, conditions
from cuda_cookbook.results.report.site import reference
from cuda_cookbook.results.report.site.calibration import calibration_macros
from cuda_cookbook.results.report.site.excerpts import code
from cuda_cookbook.results.report.site.page import Page, Site
from cuda_cookbook.results.report.site.rungs import own_timings, recipe_context, rung_context
from cuda_cookbook.results.report.tables import headline_table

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
            "card": site.cards[0],
            "cards": site.cards,
            "code": code,
            "command_line": lambda: reference.command_line(parser),
            "conditions": conditions,
            "counter_names": COUNTERS,
            "has_our_kernels": lambda card: bool(headline_table(card, all_recipes()).rows),
            "legend": LEGEND,
            "own_timings": lambda card: own_timings(card, set(recipe_names())),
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
            context = rung_context(recipe, rung, rungs.get(rung.variant.parent or ""))
            self._write(path.with_suffix("") / f"{name}.md", f"{TEMPLATES}/rung.md", **context)

    def _write(self, path: PurePosixPath, template: str, **context: Any) -> None:
        page = Page(self._site, path)
        macros = {**page.macros(), **calibration_macros(page), "cell": page.markdown.cell}

        def recipe(name: str) -> str:
            found = recipe_context(built_in_recipe(name), self._site.cards)
            return self._jinja.get_template(f"{TEMPLATES}/recipe.md").render(**macros, **found)

        try:
            text = self._jinja.get_template(template).render(recipe=recipe, **macros, **context)
        except (jinja2.TemplateError, CookbookError, TypeError) as error:
            line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise CookbookError(f"docs/{template}{line}: {error}") from error
        file = self._site.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


def _sentence(text: str) -> str:
    is_word = text.partition(" ")[0].rstrip(",:").isalpha()  # and no name such as cp.async
    return escape((text[0].upper() + text[1:] if is_word else text).removesuffix(".") + ".")

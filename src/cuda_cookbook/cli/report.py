"""`cookbook report`: ladders and plots, the site, or the README's headline, from the receipts."""

import argparse
import logging
from importlib.util import find_spec
from pathlib import Path

from cuda_cookbook.cli.command import Outcome
from cuda_cookbook.cli.main import build_parser
from cuda_cookbook.cli.table import table
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.files.text import followed, write_atomically
from cuda_cookbook.core.params import Params, load_params
from cuda_cookbook.core.paths import RECEIPTS, WORK
from cuda_cookbook.core.recipe import Recipe
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.results.report.evidence import Card, load_cards
from cuda_cookbook.results.report.figures import Table, plain
from cuda_cookbook.results.report.ladder import all_recipes, ladders_of
from cuda_cookbook.results.report.readme import with_headline
from cuda_cookbook.results.report.tables import case_table, ladder_table

log = logging.getLogger(__name__)

README = Path("README.md")
SITE = Path("site")
PLOTS = WORK / "plots"
DOCS_EXTRA = ("jinja2", "matplotlib", "zensical")
GET_DOCS_EXTRA = 'run `pip install ".[docs]"` in a clone'


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("recipe", nargs="?", metavar="RECIPE", help="one recipe (default: all)")
    what.add_argument("--site", action="store_true", help=f"build the site into {SITE}/")
    what.add_argument("--readme", action="store_true", help=f"rewrite the headline in {README}")
    flag = parser.add_argument
    flag("--draft", action="store_true", help="with --site: mark missing receipts, and go on")
    flag("--card", help=f"a folder under {RECEIPTS}/ (default: h100, else the fullest)")


def run(options: argparse.Namespace) -> Outcome:
    if options.draft and not options.site:
        raise CookbookError("--draft goes with --site")
    recipes = [built_in_recipe(options.recipe)] if options.recipe else all_recipes()
    if options.site and (absent := [name for name in DOCS_EXTRA if not find_spec(name)]):
        raise UnavailableError(f"the site was not built: it needs {absent[0]}; {GET_DOCS_EXTRA}")
    params = load_params()
    cards = _chosen_first(load_cards(RECEIPTS, params), options.card)
    if options.site:
        return _site(cards, params, draft=options.draft)
    if not cards:
        raise UnavailableError(f"there are no receipts under {RECEIPTS}/; `dvc repro` makes them")
    if options.readme:
        write_atomically(followed(README), with_headline(README.read_bytes(), cards[0]))
        return Outcome(f"Rewrote the headline in {README}.", {"readme": str(README)})
    return _ladders(cards[0], recipes)


def _chosen_first(cards: list[Card], name: str | None) -> list[Card]:
    if name is not None and name not in (names := [card.name for card in cards]):
        raise CookbookError(
            f"no receipts are from {name!r}; there are: {', '.join(names) or 'none'}"
        )
    return sorted(cards, key=lambda card: card.name != name)


def _site(cards: list[Card], params: Params, *, draft: bool) -> Outcome:
    from cuda_cookbook.results.report.site.build import build_site

    pages = build_site(cards, params, RECEIPTS, SITE, build_parser(), draft=draft)
    text = f"Built {pages} pages. Read them with `python -m http.server -b 127.0.0.1 -d {SITE}`."
    return Outcome(text, {"site": str(SITE), "pages": pages})


def _ladders(card: Card, recipes: list[Recipe]) -> Outcome:
    blocks, data = [], []
    for recipe in recipes:
        for case, found in _tables(card, recipe).items():
            rows = [[plain(cell) for cell in row] for row in found.rows]
            blocks.append(f"{recipe.name} on {case}, {card.title}\n{table(found.header, rows)}")
            records = [dict(zip(found.header, row, strict=True)) for row in rows]
            data.append({"recipe": recipe.name, "case": case, "rows": records})
    if not blocks:
        raise UnavailableError(f"{RECEIPTS / card.name} holds no timings of that")
    if plots := _draw(card, recipes):
        blocks.append(f"{len(plots)} plots are in {PLOTS}/.")
    return Outcome("\n\n".join(blocks), {"card": card.name, "tables": data, "plots": plots})


def _tables(card: Card, recipe: Recipe) -> dict[str, Table]:
    """The ladders; or where no kernel of ours ran, as on a CPU, whatever did."""
    if ladders := ladders_of(card, recipe):
        return {case: ladder_table(recipe, rungs) for case, rungs in ladders.items()}
    timings = card.timings(recipe.name)
    cases = dict.fromkeys(timed.case for timed in timings)
    return {case: case_table(timed for timed in timings if timed.case == case) for case in cases}


def _draw(card: Card, recipes: list[Recipe]) -> list[str]:
    if not find_spec("matplotlib"):
        log.warning("No plots were drawn: they need matplotlib; %s", GET_DOCS_EXTRA)
        return []
    from cuda_cookbook.results.report.charts import recipe_charts

    charts = [chart for recipe in recipes for chart in recipe_charts(card, recipe)]
    for chart in charts:
        write_atomically(PLOTS / chart.file_name, chart.svg)
    return [str(PLOTS / chart.file_name) for chart in charts]

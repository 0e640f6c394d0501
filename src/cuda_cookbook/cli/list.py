"""`cookbook list`: the recipes with their variants and baselines, or one with its cases."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from cuda_cookbook.cli.command import Outcome
from cuda_cookbook.core.cards import targets_with
from cuda_cookbook.core.params import Params, load_params
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.core.table import printable, table
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names
from cuda_cookbook.results.receipts.header import case_record

CASES_SHOWN = 6


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recipe", nargs="?", metavar="RECIPE", help="show this one, with every case"
    )
    parser.add_argument(
        "--recipe", dest="file", type=Path, metavar="FILE.py", help="show your own operation"
    )
    parser.add_argument("--params", type=Path, metavar="FILE", help="in place of params.yaml")


def run(options: Namespace) -> Outcome:
    params = load_params(options.params)
    if options.file:
        from cuda_cookbook.harness.contenders.load import load_recipe
        from cuda_cookbook.harness.selection import find_recipe

        recipes = [load_recipe(find_recipe(options.recipe, options.file))]
    else:
        names = [options.recipe] if options.recipe else recipe_names()
        recipes = [built_in_recipe(name) for name in names]
    every_case = bool(options.recipe or options.file)
    sections = [_section(recipe, params, every_case=every_case) for recipe in recipes]
    return Outcome("\n\n".join(sections), {"recipes": [_data(r, params) for r in recipes]})


def _section(recipe: Recipe, params: Params, *, every_case: bool) -> str:
    rows = [
        (v.name, v.parent, targets_with(v.needs), "yes" if v.shipped else "", v.idea)
        for v in recipe.variants
    ]
    body = [table(("variant", "builds on", "needs", "shipped", "idea"), rows)] if rows else []
    baselines = ", ".join(baseline.name for baseline in recipe.all_baselines())
    body.append(f"baselines: {printable(baselines) or 'none'}")
    cases = recipe.all_cases(params)
    if every_case:
        header = ("case", "config", "values", "layout", "tags")
        body += ["", table(header, [_case_row(case) for case in cases])]
    else:
        shown = ", ".join(case.name for case in cases[:CASES_SHOWN])
        rest = f", … ({len(cases)} in all: `cookbook list {recipe.name}`)"
        body.append(f"cases: {shown}{rest if cases[CASES_SHOWN:] else ''}")
    indented = [f"  {line}".rstrip() for line in "\n".join(body).split("\n")]
    return "\n".join([printable(": ".join(filter(None, (recipe.name, recipe.summary)))), *indented])


def _case_row(case: Case) -> tuple[str, ...]:
    config = " ".join(f"{key}={value}" for key, value in case.config.items())
    return case.name, config, case.values, case.layout, " ".join(case.tags)


def _data(recipe: Recipe, params: Params) -> dict[str, Any]:
    return {
        "name": recipe.name,
        "summary": recipe.summary,
        "variants": [
            {
                "name": variant.name,
                "parent": variant.parent,
                "idea": variant.idea,
                "source": f"csrc/{variant.source}",
                "needs": targets_with(variant.needs),
                "shipped": variant.shipped,
            }
            for variant in recipe.variants
        ],
        "baselines": [baseline.name for baseline in recipe.all_baselines()],
        "cases": [case_record(case).model_dump(mode="json") for case in recipe.all_cases(params)],
    }

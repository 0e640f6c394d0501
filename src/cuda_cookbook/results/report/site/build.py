"""Builds the site: our renderer writes Markdown and plots, and Zensical makes the HTML."""

import re
import shutil
import subprocess
import sys
import tomllib
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.paths import SHIPPED
from cuda_cookbook.results.report.evidence import Card, MissingReceipt
from cuda_cookbook.results.report.ladder import all_recipes
from cuda_cookbook.results.report.site.page import Site
from cuda_cookbook.results.report.site.render import Renderer

DOCS = SHIPPED / "docs"
CONFIG = SHIPPED / "zensical.toml"
_MOST_NAMED = 20
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TRACEBACK = re.compile(r"^Traceback .*\n(?: .*\n)*", re.MULTILINE)
# Zensical writes this into every site, so a folder that holds it is ours to replace.
_MARK_OF_A_SITE = "search.json"


def build_site(
    cards: list[Card],
    params: Params,
    receipts: Path,
    out: Path,
    parser: ArgumentParser,
    *,
    draft: bool,
) -> int:
    """Returns the number of pages. A failed build leaves the previous site as it was."""
    if not CONFIG.is_file():
        raise UnavailableError("the site is built from a clone; this installation has no docs/")
    if out.exists() and any(out.iterdir()) and not (out / _MARK_OF_A_SITE).exists():
        raise CookbookError(f"{out}/ holds something other than the site; move it away")
    if not cards:
        raise MissingReceipt(f"there are no receipts under {receipts}/; `dvc repro` makes them")
    with TemporaryDirectory() as folder:
        site = Site(cards, params, Path(folder, "docs"))
        Renderer(site, DOCS, parser).render_all()
        if site.missing and not draft:
            raise MissingReceipt(_name_missing(list(dict.fromkeys(site.missing))))
        for filed in (filed for card in cards for filed in card.filed):
            copy = site.folder / "receipts" / filed.path
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(receipts / filed.path, copy)
        _run_zensical(Path(folder), strict=not draft)
        shutil.rmtree(out, ignore_errors=True)
        shutil.move(Path(folder, "site"), out)
        return len(list(site.folder.rglob("*.md")))


def _name_missing(missing: list[str]) -> str:
    more = [f"and {len(missing) - _MOST_NAMED} more"] if missing[_MOST_NAMED:] else []
    names = "".join(f"\n  {name}" for name in missing[:_MOST_NAMED] + more)
    return f"the site lacks receipts:{names}\nRun `dvc repro` on that card, or add --draft."


def _run_zensical(folder: Path, *, strict: bool) -> None:
    config = tomllib.loads(CONFIG.read_text(encoding="utf-8"))["project"]
    (section,) = (entry["Recipes"] for entry in config["nav"] if "Recipes" in entry)
    section += _recipe_navigation()
    file = folder / "mkdocs.yml"
    file.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    command = [sys.executable, "-m", "zensical", "build", "--config-file", str(file)]
    command += ["--strict"] if strict else []
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        output = _COLOUR.sub("", done.stdout + done.stderr)
        raise CookbookError(f"Zensical failed:\n{_TRACEBACK.sub('', output)}".strip())


def _recipe_navigation() -> list[dict[str, Any]]:
    return [
        {
            recipe.name: [
                {"Overview": f"recipes/{recipe.name}.md"},
                *({v.name: f"recipes/{recipe.name}/{v.name}.md"} for v in recipe.variants),
            ]
        }
        for recipe in all_recipes()
    ]

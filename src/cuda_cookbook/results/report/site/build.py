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
from cuda_cookbook.core.files.text import write_atomically
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.paths import SHIPPED
from cuda_cookbook.results.report.evidence import Card, MissingReceipt
from cuda_cookbook.results.report.ladder import all_recipes
from cuda_cookbook.results.report.site.page import Site
from cuda_cookbook.results.report.site.render import Renderer
from cuda_cookbook.results.report.site.sources import DOCS

CONFIG = SHIPPED / "zensical.toml"
_MOST_NAMED = 20
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TRACEBACK = re.compile(r"^Traceback .*\n(?: .*\n)*", re.MULTILINE)
_LIST_OF_FILES = ".built.txt"  # in the site: what the next build may remove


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
    if out.exists() and any(out.iterdir()) and not _is_our_site(out):
        raise CookbookError(f"{out}/ holds something other than the site; move it away")
    if not cards:
        raise MissingReceipt(f"there are no receipts under {receipts}/; `dvc repro` makes them")
    with TemporaryDirectory() as folder:
        site = Site(cards, params, Path(folder, "docs"))
        Renderer(site, DOCS, parser).render_all()
        missing = list(dict.fromkeys(site.missing))
        if missing and not draft:
            raise MissingReceipt(_name_missing(missing))
        for filed in (filed for card in cards for filed in card.filed):
            copy = site.folder / "receipts" / filed.path
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(receipts / filed.path, copy)
        _run_zensical(Path(folder), strict=not draft)
        _replace(Path(folder, "site"), out.resolve())
        return len(list(site.folder.rglob("*.md")))


def _is_our_site(folder: Path) -> bool:
    """Every site of Zensical's has a search.json, and only ours has receipts beside its pages."""
    has_other_pages = (folder / "index.html").exists() and not (folder / "receipts").is_dir()
    return (folder / "search.json").exists() and not has_other_pages


def _replace(new: Path, out: Path) -> None:
    """What the user added, such as a CNAME or a .git, stays."""
    listing = out / _LIST_OF_FILES
    earlier = listing.read_text("utf-8", "replace").splitlines() if listing.exists() else []
    names = {str(file.relative_to(new)) for file in new.rglob("*") if file.is_file()}
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).unlink(missing_ok=True)  # so that nothing is written through a link
        shutil.copyfile(new / name, out / name)
    for file in (out / name for name in set(earlier) - names):
        if file.is_file() and file.resolve().is_relative_to(out):
            file.unlink()
    write_atomically(listing, "\n".join(sorted(names)))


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

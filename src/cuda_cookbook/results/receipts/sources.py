"""The copy of a candidate's source that its receipt carries, so that two versions can be read."""

import os
from collections.abc import Mapping
from pathlib import Path

from cuda_cookbook.build.sources import include_closure
from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.results.receipts.python_digest import local_modules

TASK_FILE = "task.yml"  # of a GPU MODE problem
MOST_CHARACTERS = 256 << 10  # in one receipt
LEFT_OUT = f"(not kept: a receipt holds at most {MOST_CHARACTERS:,} characters of source)"


def read_sources(candidate: Path, recipe: Path | None = None) -> dict[str, str]:
    """The candidate, the recipe, and the user's files that they reach, by a name with no root."""
    texts: dict[Path, tuple[str, str]] = {}
    recipe = recipe / TASK_FILE if recipe and recipe.is_dir() else recipe
    for start in filter(None, (candidate, recipe)):
        for file in _reached(start):
            if file not in texts and file.is_file():
                name = _readable(os.fsencode(os.path.relpath(file, start.parent)))
                while name in (taken for taken, _ in texts.values()):
                    name = f"recipe/{name}"
                texts[file] = name, _readable(file.read_bytes())
    return dict(texts.values())


def within_limit(sources: Mapping[str, str]) -> dict[str, str]:
    """A file that does not fit is named, and never cut."""
    kept, room = {}, MOST_CHARACTERS
    for name, text in sources.items():
        fits = len(text) <= room
        kept[name], room = (text, room - len(text)) if fits else (LEFT_OUT, room)
    return kept


def _reached(start: Path) -> list[Path]:
    if start.name == TASK_FILE:
        return [start, *_reached(start.with_name("reference.py"))]
    try:
        if start.suffix != ".cu":
            return local_modules(start)
        return [start, *(f for f in include_closure(start) if not f.is_relative_to(CSRC))]
    except (BuildError, OSError):  # the run itself says what is wrong with it
        return [start] if os.access(start, os.R_OK) else []


def _readable(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace")

"""The copy of a candidate's source that its receipt carries, so that two versions can be read."""

import inspect
import linecache
import os
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuda_cookbook.build.sources import include_closure
from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.paths import CSRC, PACKAGE
from cuda_cookbook.results.receipts.python_digest import local_modules

LIBRARIES = (PACKAGE, *(Path(sysconfig.get_path(n)) for n in ("stdlib", "purelib", "platlib")))
TASK_FILE = "task.yml"  # of a GPU MODE problem
MOST_FOLLOWED = 200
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


def function_sources(function: Callable[..., Any]) -> dict[str, str]:
    """The user's files or notebook cells that hold a function, and the functions that it names."""
    texts: dict[str, str] = {}
    files: list[str] = []
    found: list[Any] = [function]
    for item in found:  # grows
        # What a decorator, a partial, a Triton kernel or a module wraps.
        named = [getattr(item, name, None) for name in ("__wrapped__", "func", "fn", "forward")]
        code = getattr(item, "__code__", None)
        if inspect.iscode(code) and not any(map(Path(code.co_filename).is_relative_to, LIBRARIES)):
            files.append(code.co_filename)
            with suppress(ValueError):  # a closure's variable that has no value yet
                variables = inspect.getclosurevars(item)
                named += [*variables.nonlocals.values(), *variables.globals.values()]
        found += [x for x in named if callable(x) and not any(x is seen for seen in found)]
        if len(found) > MOST_FOLLOWED:
            break
    for number, name in enumerate(dict.fromkeys(files), 1):
        if Path(name).is_file():
            texts |= read_sources(Path(name))
        elif cell := "".join(linecache.getlines(name)):
            texts[f"cell-{number}.py"] = cell
    return texts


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

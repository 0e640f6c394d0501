"""A process loads a file once. This makes a call that follows an edit run what is on the disk."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from cuda_cookbook.core.paths import with_home
from cuda_cookbook.harness.contenders.user_code import forget_files
from cuda_cookbook.harness.formats.problem import read_problem
from cuda_cookbook.results.receipts.sources import TASK_FILE, read_sources
from cuda_cookbook.runtime.kernel import forget_loaded

_sources: dict[Path, dict[str, str]] = {}  # of each file that a call named, as they were then
_imported_for_them: set[Path] = set()  # a module that the caller imported is theirs to reload


def notice_edits(arguments: Iterable[object]) -> None:
    """Takes a call's candidates and recipe, before any of them is loaded."""
    files = [file for value in arguments if (file := _file_named(value))]
    if any(read_sources(file) != _sources[file] for file in files if file in _sources):
        _forget()
    for file in files:
        if file not in _sources:
            _watch(file)


def _watch(file: Path) -> None:
    sources = read_sources(file)
    if any(_is_outdated(file.parent / name, text) for name, text in sources.items()):
        _forget()
    _sources[file] = sources
    _imported_for_them.update({file.parent / name for name in sources} - {*_modules().values()})


def _is_outdated(path: Path, text: str) -> bool:
    """Whether a module that two files share has changed since the other was loaded."""
    known = ((f.parent / name, old) for f, texts in _sources.items() for name, old in texts.items())
    return any(other == path and old != text for other, old in known)


def _forget() -> None:
    for name, file in _modules().items():
        if file in _imported_for_them:
            del sys.modules[name]
            # The bytecode cache misses an edit of equal length within one second.
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()
    _sources.clear()
    _imported_for_them.clear()
    forget_files()
    read_problem.cache_clear()
    forget_loaded()


def _modules() -> dict[str, Path]:
    """Past `getattr`, which makes a lazy module import things."""
    spaces = {name: getattr(module, "__dict__", {}) for name, module in [*sys.modules.items()]}
    files = {name: space.get("__file__") for name, space in spaces.items()}
    return {name: Path(file) for name, file in files.items() if isinstance(file, str)}


def _file_named(value: object) -> Path | None:
    if not isinstance(value, str | os.PathLike):
        return None
    text = os.fspath(value)
    for path in filter(None, (text, text.rpartition(":")[0])):
        file = Path(os.path.realpath(with_home(Path(path))))
        with suppress(OSError):  # the run itself says what is wrong with the name
            file = file / TASK_FILE if file.is_dir() else file
            if file.is_file():
                return file
    return None

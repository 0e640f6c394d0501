"""Imports a user's Python file, and words its errors by that file's own lines."""

import hashlib
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType

from cuda_cookbook.core.errors import CookbookError


def describe_error(error: BaseException, file: Path | None) -> str:
    """One line, such as "mine.py:12: ValueError: too wide"."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}:{error.lineno}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename) == file]
    place = f"{file.name}:{lines[-1]}: " if file and lines else ""
    if isinstance(error, SystemExit):
        return f"{place}called sys.exit({error.code!r})"
    kind = "" if isinstance(error, CookbookError) else f"{type(error).__name__}: "
    return f"{place}{kind}{error}".strip()


@cache
def import_file(file: Path) -> ModuleType:
    """Runs the file once in this process. As with a script, it may import its neighbours."""
    module = ModuleType(f"cookbook_user_{hashlib.sha256(bytes(file)).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        # Not through the bytecode cache, which misses an edit of equal length within one second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise CookbookError(f"cannot load {file.name}: {describe_error(error, file)}") from error
    return module

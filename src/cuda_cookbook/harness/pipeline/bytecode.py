"""Keeps bytecode for a torch that has none, since each profiler and sanitizer run imports it."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from cuda_cookbook.core.paths import WORK

FOLDER = WORK / "bytecode"


def keep_bytecode_if_missing(package: str = "torch") -> None:
    """Images often ship sources only and forbid writing beside them, which doubles the import."""
    spec = find_spec(package)
    if sys.pycache_prefix or not (spec and spec.cached) or Path(spec.cached).exists():
        return
    sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = str(FOLDER.absolute())
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

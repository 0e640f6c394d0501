"""Keeps folder names, and with them user names, out of the messages that receipts quote."""

import re
from pathlib import Path
from typing import Any

from cuda_cookbook.core.paths import SHIPPED

STARTS_A_PATH = r"""(?<![^\s"'`(\[=:,])"""
# An inner folder's name may hold spaces; one that a slash follows at once starts another path.
FOLDERS = re.compile(STARTS_A_PATH + r"""(/[\w.-]+)/(?:[^/\s"':]+(?: [^/\s"':]+){0,3}/)*""")


def without_folders(value: Any) -> Any:
    """A copy of a JSON value in which every absolute path is relative, or only a file's name."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    if not isinstance(value, str) or "/" not in value:
        return value
    for root in (Path.cwd(), SHIPPED):
        if root not in Path.home().parents:
            value = re.sub(STARTS_A_PATH + re.escape(f"{root}/"), "", value)
    return FOLDERS.sub(lambda found: "" if Path(found[1]).is_dir() else found[0], value)

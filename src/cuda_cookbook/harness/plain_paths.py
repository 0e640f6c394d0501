"""Folders whose names other programs take literally.

ncu, nsys and Slurm expand `%` in a path, and each has its own trouble with quotes, backslashes or
bytes that are not UTF-8. No way of escaping serves them all, so they never see a user's folder.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cuda_cookbook.build.cache import cache_root
from cuda_cookbook.core.errors import CookbookError


def is_plain(path: Path | str) -> bool:
    return re.fullmatch(r"[\w/.+@~ -]+", str(path)) is not None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Under TMPDIR where that is plain. Give it to the tool as its TMPDIR too."""
    usual = tempfile.gettempdir()
    with tempfile.TemporaryDirectory(dir=usual if is_plain(usual) else "/tmp") as folder:
        yield Path(folder)


def plain_name_for(folder: Path) -> Path:
    """The folder itself, or else a link to it in the cache, which a cluster's nodes share."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if is_plain(folder):
        return folder
    link = cache_root() / "links" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    if not is_plain(link):
        raise CookbookError(
            f"Slurm would misread both {folder} and {cache_root()}; point COOKBOOK_CACHE at a "
            "shared folder with only letters, digits and dashes in its path"
        )
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link

"""A file that the user names for a command's output, which must never be one of their own."""

import os
from collections.abc import Callable
from pathlib import Path

from cuda_cookbook.core.files.text import DocumentError, followed, is_stream

# Even an empty one of these may be read: a package's __init__.py, a header, a params file.
SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".h", ".hpp", ".inc", ".yaml", ".yml")


def replaceable(path: Path, flag: str, what: str, is_earlier: Callable[[Path], bool]) -> Path:
    """Where to write. Refuses all but a new name, a stream, an empty file or an earlier `what`.

    It judges by what is there, so no link or other spelling of an input gets past it.
    """
    if is_stream(path):
        return path
    real = Path(os.path.realpath(path))  # "new/../mine.py" exists only once "new" has been made
    if real.is_dir():
        raise DocumentError(path, f"is a folder, and {flag} takes a file")
    if real.exists() and not (real.is_file() and (_is_blank(real) or is_earlier(real))):
        cause = f"is an input, or another file that is no {what}, and was left as it is"
        raise DocumentError(path, f"{cause}; give {flag} another file")
    return followed(path)


def require_writable_folder(folder: Path, path: Path) -> None:
    """`folder` need not exist yet. The error names `path`."""
    folder = folder.absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise DocumentError(path, f"cannot be written: {nearest} is no writable folder")


def starts_with(file: Path, *starts: bytes) -> bool:
    with file.open("rb") as stream:
        return stream.read(max(map(len, starts))).startswith(starts)


def _is_blank(file: Path) -> bool:
    is_short = file.stat().st_size <= len("\r\n")
    return is_short and not file.read_bytes().strip() and file.suffix not in SOURCE_SUFFIXES

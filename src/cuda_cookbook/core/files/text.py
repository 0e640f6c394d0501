"""Text files as editors and shells save them."""

import os
import shutil
import uuid
from pathlib import Path

from charset_normalizer import from_bytes

from cuda_cookbook.core.errors import CookbookError

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
STREAMS = ("/dev/std", "/dev/fd/", "/proc/self/fd/")


class DocumentError(CookbookError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


def read_text(path: Path, limit_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise DocumentError(path, f"cannot be read: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise DocumentError(path, f"is larger than the limit of {limit_bytes // 1024:,} KiB")
    readings = from_bytes(data, cp_isolation=ENCODINGS, threshold=1.0)
    # It ranks by how like a language each looks, and so may put Windows-1252 above valid UTF-8.
    exact = (each for each in readings if "utf_8" in each.could_be_from_charset and 0 not in data)
    decoded = next(exact, None) or readings.best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise DocumentError(path, "is truncated, or is not text; save it as UTF-8")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo() or str(path).startswith(STREAMS)


def followed(path: Path) -> Path:
    """The file behind a link, for a caller that has checked what it holds."""
    return path.resolve() if path.is_symlink() and path.is_file() else path


def write_atomically(path: Path, text: str | bytes) -> None:
    """A reader sees the old file or the whole new one, however this process ends.

    A link is replaced, and what it points to is left alone.
    """
    data = text.encode(errors="replace") if isinstance(text, str) else text
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_stream(path):  # a rename would replace /dev/null or /dev/stdout itself
            with path.open("ab") as stream:
                stream.write(data)
            return
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if path.is_file():
                shutil.copymode(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DocumentError(path, f"cannot be written: {error.strerror}") from None

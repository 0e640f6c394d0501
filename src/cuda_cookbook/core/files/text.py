"""Text files as editors and shells save them."""

import codecs
import os
import uuid
from pathlib import Path

from cuda_cookbook.core.errors import CookbookError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
    try:
        text = _decode(data)
    except UnicodeDecodeError:
        raise DocumentError(path, "is truncated, or is not text; save it as UTF-8") from None
    if "\0" in text:
        raise DocumentError(path, "holds NUL bytes, so it is not text; save it as UTF-8")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    for mark, encoding in BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if data[:2].count(0) == 1:  # UTF-16 with no mark: both formats start with an ASCII character
        return data.decode("utf-16-le" if data[0] else "utf-16-be")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252")  # what older Windows editors call ANSI


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the whole new one, however this process ends."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_char_device() or path.is_fifo():  # a rename would replace /dev/null itself
            path.write_text(text, encoding="utf-8")
            return
        try:
            with partial.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DocumentError(path, f"cannot be written: {error.strerror}") from None

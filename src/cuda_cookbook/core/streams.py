"""Standard streams that take any text, whatever they lead to."""

import codecs
import io
import os
import sys
from typing import Any

FORGIVING = "cookbook"  # for `errors=`
_ASCII = dict(zip("µμ×–−·δ≥≤…", [*"uux--.", "delta", ">=", "<=", "..."], strict=True))


def _stand_in(error: UnicodeError) -> tuple[bytes, int]:
    """A byte of a file's name that is not UTF-8 comes out as that byte, so the path still works."""
    assert isinstance(error, UnicodeEncodeError)
    char = error.object[error.start]
    handler = "surrogateescape" if "\udc80" <= char <= "\udcff" else "backslashreplace"
    return _ASCII.get(char, char).encode("ascii", handler), error.start + 1


codecs.register_error(FORGIVING, _stand_in)


class _Lossy(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return os.write(self.fileno(), data)
        except OSError:
            return len(data)


def lossy_stream(descriptor: int) -> io.TextIOWrapper:
    """For progress and users' prints: a full disk or a closed pipe must not fail a kernel."""
    file = io.BufferedWriter(_Lossy(descriptor, "w", closefd=False))
    encoding = getattr(sys.stderr, "encoding", "utf-8")  # it is None where it was closed
    return io.TextIOWrapper(file, encoding, FORGIVING, line_buffering=True)

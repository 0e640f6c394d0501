"""Strict JSON in, compact but diff-able JSON out."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from cuda_cookbook.core.files.text import DocumentError, read_text

MAX_BYTES = 32 << 20
MAX_DEPTH = 32
MAX_COLLECTIONS = 1_000_000  # lists and objects
MAX_KEYS = 100_000  # in one object
LINE_WIDTH = 240
NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def read_json(path: Path) -> Any:
    """NaN and Infinity pass here, so that the schema can say where they are."""
    text = read_text(path, MAX_BYTES)
    if not text.strip():
        raise DocumentError(path, "is empty")

    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(pairs) > MAX_KEYS:
            raise DocumentError(path, f"has an object past the limit of {MAX_KEYS:,} keys")
        members = dict(pairs)
        if len(members) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise DocumentError(path, f"has the duplicate key {key[:80]!r}")
        return members

    _check_limits(path, text)
    try:
        return json.loads(text, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        raise DocumentError(path, _syntax_cause(error)) from None
    except ValueError:
        raise DocumentError(path, "holds a number with too many digits") from None


def _syntax_cause(error: json.JSONDecodeError) -> str:
    place = f"line {error.lineno}, column {error.colno}"
    rest = error.doc[error.pos :].strip()
    unclosed = error.doc.lstrip()[0] in "[{" and not any(closer in rest for closer in "]}")
    if unclosed and error.msg != "Extra data":
        return f"is truncated: the JSON breaks off at {place}"
    return f"is not valid JSON: {error.msg} at {place}"


def _check_limits(path: Path, text: str) -> None:
    """Judges by the brackets outside strings, so that a refusal never waits for the parser."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(bytes.maketrans(b"{}", b"[]"), NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    collections = brackets.count(b"[")
    for _ in range(MAX_DEPTH):  # each turn removes the innermost level
        brackets = brackets.replace(b"[]", b"")
    if b"[]" in brackets or b"[" * (MAX_DEPTH + 1) in brackets:
        raise DocumentError(path, f"is nested deeper than the limit of {MAX_DEPTH} levels")
    if collections > MAX_COLLECTIONS:
        raise DocumentError(path, f"is past the limit of {MAX_COLLECTIONS:,} lists and objects")


def format_json(value: Any, indent: str = "") -> str:
    """What is short, and any row of numbers, takes one line; the rest, one member a line."""
    line = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    if len(line) <= LINE_WIDTH or not isinstance(value, dict | list):
        return line
    inner = indent + " "
    if isinstance(value, dict):
        members = [f"{format_json(key)}:{format_json(item, inner)}" for key, item in value.items()]
    elif all(isinstance(item, int | float) for item in value):
        return line
    else:
        members = [format_json(item, inner) for item in value]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(members) + f"\n{indent}{line[-1]}"

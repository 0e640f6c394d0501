"""Short hashes of plain values, and of the tokens that a CUDA source reaches."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from cuda_cookbook.build.sources import find_header, include_closure

DIGEST_LENGTH = 16

_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
    | R"(?P<fence>\w*)\(.*?\)(?P=fence)"
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | \.?\d(?:[eEpP][+-]|['\w.])* | \w+
    | \+\+|--|&&|\|\||<<|::|->|\#\#|[-+*/%&|^!=<>]=
    | \n | \S""",
    re.VERBOSE | re.DOTALL,
)
_INCLUDE = re.compile(r'# include (?:"(.+)"|< (.+) >)')


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def token_digest(source: Path, flags: Sequence[str]) -> str:
    """Blind to comments, layout, the order of adjacent includes, and where each file lies."""
    search = tuple(flag for flag in flags if not flag.startswith("-D"))
    return digest([_of_closure(tuple(include_closure(source, flags).items()), search), list(flags)])


@lru_cache(maxsize=256)
def _of_closure(contents: tuple[tuple[Path, str], ...], flags: Sequence[str]) -> list[str]:
    known: dict[Path, str] = {}

    def of(file: Path) -> str:
        if file not in known:
            known[file] = "a cycle"
            runs = groupby(_parts(file.read_bytes()), key=lambda part: part[0])
            known[file] = digest(
                [
                    sorted(included(name, file) for _, name in run) if is_include else [*run]
                    for is_include, run in runs
                ]
            )
        return known[file]

    def included(name: str, includer: Path) -> str:
        header = find_header(name, includer, flags)
        return of(header.resolve()) if header else name

    return sorted({of(file) for file, _ in contents})


@lru_cache(maxsize=1024)
def _parts(content: bytes) -> list[tuple[bool, str]]:
    """Each include as (True, its name), and the code between them as (False, its digest)."""
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\\\n", "")
    lines: list[list[str]] = [[]]
    for match in _TOKEN.finditer(text):
        if match[0] == "\n":
            lines.append([])
        elif not match["comment"]:
            # Only a parenthesis that touches a macro's name starts its parameters.
            is_macro = lines[-1] == ["#", "define"] and text.startswith("(", match.end())
            lines[-1].append(match[0] + "(" * is_macro)
    parts = []
    for is_directive, run in groupby(filter(None, lines), key=lambda tokens: tokens[0] == "#"):
        joined = [" ".join(tokens) for tokens in run]
        for part in joined if is_directive else [" ".join(joined)]:
            found = _INCLUDE.fullmatch(part)
            parts.append(
                (True, found[1] or found[2].replace(" ", "")) if found else (False, digest(part))
            )
    return parts

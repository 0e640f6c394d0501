"""Cuts pieces out of the sources, so that no page holds a copy of any code."""

import ast
import re
import textwrap
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.paths import SHIPPED
from cuda_cookbook.results.report.markdown import fenced

LANGUAGES = {
    ".py": "python",
    ".cu": "cuda",
    ".cuh": "cuda",
    ".h": "cpp",
    ".cpp": "cpp",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".toml": "toml",
    ".json": "json",
}


def code(path: str, name: str | None = None) -> str:
    """A file of the checkout as a code block, or the one definition in it that has this name."""
    file = SHIPPED / path
    if not file.is_file():
        raise CookbookError(f"there is no {path} to quote")
    text: str | None = file.read_text(encoding="utf-8")
    if text and name:
        text = (_python_definition if file.suffix == ".py" else _cuda_definition)(text, name)
    if text is None:
        raise CookbookError(f"{path} defines no {name}")
    return block(file, text)


def block(file: Path, text: str, marked: Sequence[int] = ()) -> str:
    language = LANGUAGES.get(file.suffix, "text")
    return fenced(textwrap.dedent(text), language, file.relative_to(SHIPPED).as_posix(), marked)


def split_opening_comment(file: Path) -> tuple[str, str]:
    """A variant's idea as prose, and the code below it."""
    lines = file.read_text(encoding="utf-8").splitlines()
    comment = list(takewhile(lambda line: line.startswith("//"), lines))
    prose = "\n".join(line.removeprefix("//").strip() for line in comment)
    return prose, "\n".join(lines[len(comment) :]).strip()


def _python_definition(text: str, name: str) -> str | None:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            first = min(part.lineno for part in (node, *node.decorator_list))
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            first = node.lineno
        else:
            continue
        return "\n".join(text.splitlines()[first - 1 : node.end_lineno])
    return None


def _cuda_definition(text: str, name: str) -> str | None:
    """From the blank line above it to the brace that closes it."""
    code_only = re.sub(r"//.*", lambda comment: " " * len(comment[0]), text)
    found = re.search(rf"\b{re.escape(name)}\s*(\([^;{{]*\)[\w\s]*)?\{{", code_only)
    if found is None:
        return None
    depth = 0
    for brace in re.compile("[{}]").finditer(code_only, found.end() - 1):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            start = text.rfind("\n\n", 0, found.start()) + 1
            return (text[start : brace.end()] + text[brace.end() :].partition("\n")[0]).strip("\n")
    return None

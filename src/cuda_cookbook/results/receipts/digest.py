"""Short hashes of plain values, and of what Python code does rather than how it is written."""

import ast
import hashlib
import json
from functools import cache
from typing import Any

DIGEST_LENGTH = 16

# A signature's types change no behaviour.
IGNORED_FIELDS = {
    (ast.FunctionDef, "returns"),
    (ast.arg, "annotation"),
}


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


@cache
def code_digest(source: str | bytes) -> str:
    """Blind to comments, docstrings and layout, and the same under every supported Python."""
    try:
        return digest(_outline(ast.parse(source)))
    except (SyntaxError, ValueError):
        return digest(source)


@cache
def imported_modules(source: bytes) -> list[str]:
    imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    return [node.module for node in imports if node.module]


def _outline(node: Any) -> Any:
    """Unlike `ast.dump`, leaves out empty fields, which newer Pythons keep adding."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # each Python splits an f-string's literal text its own way
        return "".join(
            str(part.value) if isinstance(part, ast.Constant) else json.dumps(_outline(part))
            for part in node.values
        ).join(("f(", ")"))
    if not isinstance(node, ast.AST):
        return node
    fields = {
        name: _outline(value)
        for name, value in ast.iter_fields(node)
        if (type(node), name) not in IGNORED_FIELDS
    }
    return [type(node).__name__, {name: v for name, v in fields.items() if v not in (None, [])}]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

"""Reference pages that are read off the code: the parser, the public names, the schemas."""

import argparse
import ast
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import dropwhile
from operator import not_
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

import cuda_cookbook
from cuda_cookbook.core.cards import ARCHITECTURES
from cuda_cookbook.core.paths import PACKAGE
from cuda_cookbook.results.limits import ADVICE
from cuda_cookbook.results.metrics import COUNTERS, RULES_OF_THUMB
from cuda_cookbook.results.report.ladder import all_recipes
from cuda_cookbook.results.report.markdown import escape, fenced, prose


def command_line(parser: argparse.ArgumentParser) -> str:
    (commands,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    return "\n\n".join(_command(name, parser) for name, parser in commands.choices.items())


def _command(name: str, parser: argparse.ArgumentParser) -> str:
    formatter = argparse.HelpFormatter(parser.prog)
    rows = [
        f"| {_code(_invocation(formatter, action))} "
        f"| {prose(formatter._expand_help(action)) if action.help else ''} |"
        for action in parser._actions
        if action.dest not in ("help", "json") and action.help != argparse.SUPPRESS
    ]
    job = parser.description or ""
    table = ["| argument | meaning |", "|---|---|", *rows] if rows else []
    sentence = job[0].upper() + job[1:] + ("" if job.endswith("?") else ".")
    return "\n".join([f"## cookbook {name}", "", escape(sentence), "", *table])


def _invocation(formatter: argparse.HelpFormatter, action: argparse.Action) -> str:
    """argparse's own differs between versions of Python."""
    if not action.option_strings:
        return formatter._format_action_invocation(action)
    value = formatter._format_args(action, action.dest.upper()) if action.nargs != 0 else ""
    return f"{', '.join(action.option_strings)} {value}".strip()


def python_api() -> str:
    """Read from the sources, since importing the ops would import torch."""
    files = {
        f"cc.{name}": PACKAGE / f"{home.replace('.', '/')}.py"
        for name, home in sorted(cuda_cookbook._HOMES.items(), key=lambda i: i[0][0].isupper())
    }
    files["fa_s512.fa_s512"] = PACKAGE.parent / "fa_s512/__init__.py"
    return "\n\n".join(_public(name, file) for name, file in files.items())


def _public(name: str, file: Path) -> str:
    text = file.read_text(encoding="utf-8")
    (node,) = (
        node
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name.split(".")[1]
    )
    lines = text.splitlines()
    shown = lines[node.lineno - 1 : node.body[0].lineno - 1]
    fields = [part for part in node.body if isinstance(part, ast.AnnAssign)]
    if isinstance(node, ast.ClassDef) and fields:
        # ruff formats the pages' code too, and allows no blank line to open a class.
        shown += dropwhile(not_, lines[node.body[0].end_lineno : fields[-1].end_lineno])
    docstring = ast.get_docstring(node) or ""
    return f"## {name}\n\n{fenced(chr(10).join(shown), 'python')}\n\n{docstring}"


def packages() -> str:
    """Each package's job is the first line of its docstring."""
    jobs = {
        file.parent.name: ast.get_docstring(ast.parse(file.read_bytes())) or ""
        for file in sorted(PACKAGE.glob("*/__init__.py"))
    }
    rows = (
        (f"`{name}`", sentence(job.partition("\n")[0].removeprefix("Private: ")))
        for name, job in jobs.items()
    )
    return _table(("package", "job"), rows)


def recipe_list() -> str:
    return "\n".join(
        f"- [{recipe.name}]({recipe.name}.md): {sentence(recipe.summary)}"
        for recipe in all_recipes()
    )


def architectures() -> str:
    rows = (
        (
            escape(each.name),
            f"{major}.{minor}",
            f"`{each.target}`",
            ", ".join(f"`{name}`" for name in each.instructions),
            f"{each.shared_kib} KiB",
            "yes" if each.measured else "no",
        )
        for (major, minor), each in ARCHITECTURES.items()
    )
    header = ("architecture", "capability", "target", "instructions", "shared memory, a block")
    return _table((*header, "our kernels measured"), rows)


def rules_of_thumb() -> str:
    def counter(field: str) -> str:
        return _code(COUNTERS.get(field, "smsp__warp_issue_stalled_*")).replace(".", ".<wbr>")

    rows = ((rule.label, rule.rule, counter(rule.field)) for rule in RULES_OF_THUMB)
    return _table(("metric", "rule of thumb", "counter"), rows)


def diagnoses() -> str:
    rows = ((limit, escape(each.summary), escape(each.remedy)) for limit, each in ADVICE.items())
    return _table(("limit", "what it means", "what to try"), rows)


def schema(path: str) -> str:
    """The fields of a model, named as in "receipts.bench.BenchReceipt", and of those inside it."""
    module, _, name = path.rpartition(".")
    models = [getattr(import_module(f"cuda_cookbook.{module}"), name)]
    tables = []
    for model in models:  # grows as nested models are found
        rows = []
        for field, info in model.model_fields.items():
            models += [m for m in dict.fromkeys(_models_in(info.annotation)) if m not in models]
            kind = _type_name(info.annotation)
            rows.append(f"| `{field}` | {_code(kind)} | {prose(_remark_on(model, field))} |")
        head = ["| field | type | note |", "|---|---|---|"]
        tables.append("\n    ".join([f'??? abstract "{model.__name__}"\n', *head, *rows]))
    return "\n\n".join(tables)


def _type_name(annotation: Any) -> str:
    """str() of a type differs between versions of Python."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_name(arguments[0])
    if origin in (Literal, Union, UnionType):
        return " | ".join(map(repr if origin is Literal else _type_name, arguments))
    if origin:
        return f"{origin.__name__}[{', '.join(map(_type_name, arguments))}]"
    return {NoneType: "None", Ellipsis: "..."}.get(annotation) or annotation.__name__


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _models_in(argument)
    if (
        isinstance(annotation, type)
        and not get_args(annotation)
        and issubclass(annotation, BaseModel)
    ):
        yield annotation


def _remark_on(model: type[BaseModel], field: str) -> str:
    """The comment above the field's declaration, or at the end of its line."""
    owner = next(cls for cls in model.__mro__ if field in inspect.get_annotations(cls))
    pattern = rf"((?:^ +#.*\n)*)^ +{field}:[^#\n]*(#.*)?"
    found = re.search(pattern, inspect.getsource(owner), re.MULTILINE)
    return " ".join("".join(found.groups("")).replace("#", "").split()) if found else ""


def sentence(text: str) -> str:
    first = text.partition(" ")[0].rstrip(",:")
    is_word = first == "a" or (first.isalpha() and len(first) > 1)  # no name, as cp.async or q is
    stop = "" if text.endswith((".", "?")) else "."
    return escape((text[0].upper() + text[1:] if is_word else text) + stop)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _code(text: str) -> str:
    return f"<code>{escape(text)}</code>"

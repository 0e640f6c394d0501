"""Finds the code that sets a rung apart from its parent."""

import difflib
import re
import textwrap
from collections.abc import Collection, Iterator
from pathlib import Path

from cuda_cookbook.build.sources import include_closure
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.core.recipe import Case, Lazy, Recipe
from cuda_cookbook.core.variant import Config, Variant
from cuda_cookbook.results.report.markdown import escape, fenced
from cuda_cookbook.results.report.site.excerpts import block, split_opening_comment

# Files less alike than this are easier to read whole than as a diff.
_LEAST_SIMILARITY = 0.6
# A rung that changes more switches than this is a retuning, which has no one place in the code.
_MOST_SWITCHES = 4
_LINES_AROUND = 6
_MOST_OPEN_LINES = 70  # what follows is folded away


def code_change(recipe: Recipe, variant: Variant, parent: Variant | None, case: Case | None) -> str:
    """`case` is the one that the rung was timed on."""
    bind = recipe.kernels and recipe.kernels.bind
    if parent is None or parent.source != variant.source:
        return "\n\n".join(_new_files(variant, parent))
    if not variant.config and isinstance(bind, Lazy):  # only the way of launching can differ
        return block(bind.file, bind.file.read_text(encoding="utf-8"))
    names = {**parent.config, **variant.config}
    old, new = (_switches_on(case, recipe, rung, names) for rung in (parent, variant))
    if old == new:
        old, new = parent.config, variant.config
    return "\n\n".join(_switched(variant, old, new))


def _switches_on(
    case: Case | None, recipe: Recipe, variant: Variant, names: Collection[str]
) -> Config:
    """With the values that the case gives to those which the variant leaves to the problem."""
    units = (
        recipe.kernels.units(variant, case, DEFAULT_CAPABILITY) if recipe.kernels and case else ()
    )
    built = next((dict(unit.config) for unit in units if unit.source == CSRC / variant.source), {})
    return {name: value for name, value in built.items() if name in names} | dict(variant.config)


def _new_files(variant: Variant, parent: Variant | None) -> Iterator[str]:
    """The rung's own file, then the headers that the parent does not use."""
    files, known = _files_of(variant), _files_of(parent) if parent else {}
    own, *headers = files
    new = split_opening_comment(own)[1].splitlines()
    old = split_opening_comment(CSRC / parent.source)[1].splitlines() if parent else []
    likeness = difflib.SequenceMatcher(None, old, new, autojunk=False).ratio()
    if parent and likeness >= _LEAST_SIMILARITY:
        names = (f"csrc/{parent.source}", f"csrc/{variant.source}")
        yield fenced("\n".join(difflib.unified_diff(old, new, *names, lineterm="")), "diff")
    else:
        yield block(own, "\n".join(new))
    yield from (_folded(path, block(path, files[path])) for path in headers if path not in known)


def _switched(variant: Variant, old: Config, new: Config) -> Iterator[str]:
    """The switches that differ, then the places where the kernel reads them."""
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    if not changed:
        yield "The same file and the same switches as the parent."
        return
    lines = (
        f"{sign} {key} = {config.get(key, '(chosen for the problem)')}"
        for key in changed
        for sign, config in (("-", old), ("+", new))
    )
    yield fenced("\n".join(lines), "diff", f"compile-time switches of csrc/{variant.source}")
    if len(changed) > _MOST_SWITCHES:
        return
    files = _files_of(variant)
    names = {name for key in changed for name in _names_of(key, "\n".join(files.values()))}
    uses = re.compile(rf"\b({'|'.join(sorted(names))})\b")
    shown = 0
    for path, text in files.items():
        if excerpt := _around(uses, text.splitlines()):
            marked = [number for number, line in enumerate(excerpt, 1) if uses.search(line)]
            code = block(path, "\n".join(excerpt), marked)
            yield code if shown < _MOST_OPEN_LINES else _folded(path, code)
            shown += len(excerpt)


def _files_of(variant: Variant) -> dict[Path, str]:
    """Its own file first, then its headers, leaving out those that all recipes share."""
    own = CSRC / variant.source
    return {
        path: path.read_text(encoding="utf-8")
        for path in sorted(include_closure(own), key=lambda path: (path != own, path))
        if not path.is_relative_to(CSRC / "common")
    }


def _names_of(key: str, text: str) -> list[str]:
    """A switch's macro, and the constants that a config struct makes of it."""
    macro = key.upper()
    return [macro, *re.findall(rf"constexpr \w+ (\w+) = [^;\n]*\b{macro}\b", text)]


def _around(uses: re.Pattern[str], lines: list[str]) -> list[str]:
    """The lines near each use, up to the nearest blank ones; of a constant, only its comment."""
    kept: set[int] = set()
    for number, line in enumerate(lines):
        if not uses.search(line) or "static_assert" in line:
            continue
        is_constant = line.lstrip().startswith(("constexpr", "static constexpr"))
        kept.add(number)
        for step in (-1, 1):
            for near in range(number + step, number + step * (_LINES_AROUND + 1), step):
                text = lines[near].strip() if 0 <= near < len(lines) else ""
                if not text or (is_constant and not (step < 0 and text.startswith("//"))):
                    break
                kept.add(near)
    excerpt: list[str] = []
    for number in sorted(kept):
        if excerpt and number - 1 not in kept:
            excerpt.append("" if number - 2 in kept and not lines[number - 1] else "  // ...")
        excerpt.append(lines[number])
    return excerpt


def _folded(path: Path, code: str) -> str:
    return f'??? example "{escape(path.name)}"\n\n{textwrap.indent(code, "    ")}'

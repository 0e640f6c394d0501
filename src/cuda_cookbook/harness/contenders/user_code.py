"""A user's Python files: importing one, the `cc.Recipe` in it, and its errors by its own lines."""

import hashlib
import math
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Case, Draw, Recipe
from cuda_cookbook.results.receipts.common import CaseRecord

REQUIRED_FUNCTIONS = ("inputs", "reference", "flops", "bytes")
OPTIONAL_FUNCTIONS = ("yardstick", "precision", "random_config")
GLOBAL_SEED_MASK = 0x5EED_0000  # or it would repeat the values of `draw`
PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
FIELD_FORMS: dict[int | str, str] = {
    "config": "a dict from names to finite numbers, text or booleans",
    "tags": 'a tuple of texts, such as ("cpu",)',
}


def describe_error(error: BaseException, file: Path | None) -> str:
    """One line, such as "mine.py:12: ValueError: too wide"."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}:{error.lineno}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename) == file]
    place = f"{file.name}:{lines[-1]}: " if file and lines else ""
    if isinstance(error, SystemExit):
        return f"{place}called sys.exit({error.code!r})"
    kind = "" if isinstance(error, CookbookError) else f"{type(error).__name__}: "
    return f"{place}{kind}{error}".strip()


@cache
def import_file(file: Path) -> ModuleType:
    """Runs the file once in this process. As with a script, it may import its neighbours."""
    module = ModuleType(f"cookbook_user_{hashlib.sha256(bytes(file)).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        # Not through the bytecode cache, which misses an edit of equal length within one second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise CookbookError(f"cannot load {file.name}: {describe_error(error, file)}") from error
    return module


@cache
def recipe_from_file(file: Path) -> Recipe:
    values = vars(import_file(file)).values()
    found = {id(value): value for value in values if isinstance(value, public.Recipe)}
    if len(found) != 1:
        raise CookbookError(f"{file.name} must declare one cc.Recipe; it declares {len(found)}")
    (declared,) = found.values()
    if fault := _fault_in(declared):
        raise CookbookError(f"{file.name}: {fault}")
    functions: dict[str, Any] = {
        name: _naming_errors(getattr(declared, name), name, file)
        for name in REQUIRED_FUNCTIONS + OPTIONAL_FUNCTIONS
        if getattr(declared, name) is not None
    }
    functions["inputs"] = _seeding_torch(functions["inputs"])
    recipe = Recipe(**vars(declared) | functions)
    for case in declared.cases:
        if fault := _fault_in_counts(recipe, case):
            raise CookbookError(f"{file.name}: on the case {case.name!r}, {fault}")
    return recipe


def _fault_in(recipe: public.Recipe) -> str | None:
    if not isinstance(recipe.name, str) or not recipe.name.strip():
        return "the recipe needs a name"
    for name in REQUIRED_FUNCTIONS + OPTIONAL_FUNCTIONS:
        function = getattr(recipe, name)
        if not callable(function) and (function is not None or name in REQUIRED_FUNCTIONS):
            return f"`{name}` must be a function"
    if recipe.baselines and not (
        isinstance(recipe.baselines, Mapping) and all(map(callable, recipe.baselines.values()))
    ):
        return "`baselines` must map names to functions"
    cases = recipe.cases
    if not (isinstance(cases, list | tuple) and cases and all(isinstance(c, Case) for c in cases)):
        return "`cases` must be a list of at least one cc.Case"
    for case in cases:
        try:
            CaseRecord(**vars(case))
        except ValidationError as error:
            field = error.errors()[0]["loc"][0]
            return f"in the case {case.name!r}, `{field}` must be {FIELD_FORMS.get(field, 'text')}"
    name, count = Counter(case.name for case in cases).most_common(1)[0]
    return f"{count} cases are named {name!r}" if count > 1 else None


def _fault_in_counts(recipe: Recipe, case: Case) -> str | None:
    for name, count in (("flops", recipe.flops(case)), ("bytes", recipe.bytes(case))):
        if not (isinstance(count, int | float) and 0 <= count < math.inf):
            return f"`{name}` must return a number from 0 up, not {count!r}"
    if recipe.precision and recipe.precision(case) not in PRECISIONS:
        return f"`precision` must return one of {', '.join(PRECISIONS)}"
    return None


def _seeding_torch(inputs: Callable[[Case, Draw], Any]) -> Callable[[Case, Draw], Any]:
    """So that a plain `torch.randint` gives the candidate and the judge the same values."""

    @wraps(inputs)
    def call(case: Case, draw: Draw) -> Any:
        import torch

        torch.manual_seed(draw.generator.initial_seed() ^ GLOBAL_SEED_MASK)
        return inputs(case, draw)

    return call


def _naming_errors(function: Callable[..., Any], role: str, file: Path) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise CookbookError(f"`{role}` failed: {describe_error(error, file)}") from error

    return call

"""A user's own operation: a Python file that declares one `cc.Recipe`."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, wraps
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Case, Draw, Recipe
from cuda_cookbook.harness.contenders.user_code import describe_error, import_file
from cuda_cookbook.results.receipts.common import CaseRecord

REQUIRED_FUNCTIONS = ("inputs", "reference", "flops", "bytes")
OPTIONAL_FUNCTIONS = ("yardstick", "precision", "random_config")
GLOBAL_SEED_MASK = 0x5EED_0000  # or it would repeat the values of `draw`
PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
FIELD_FORMS: dict[int | str, str] = {
    "config": "a dict from names to finite numbers, text or booleans",
    "tags": 'a tuple of texts, such as ("cpu",)',
}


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

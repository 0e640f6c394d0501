"""A user's Python files: importing one, the `cc.Recipe` in it, and its errors by its own lines."""

import hashlib
import math
import random
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Case, Draw, Recipe
from cuda_cookbook.harness.contenders.derived_baselines import DERIVED, baselines_of
from cuda_cookbook.results.receipts.common import CaseRecord

REQUIRED_FUNCTIONS = ("inputs", "reference")
OPTIONAL_FUNCTIONS = ("flops", "bytes", "yardstick", "precision", "random_config", "check")
GLOBAL_SEED_MASK = 0x5EED_0000  # or it would repeat the values of `draw`
PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp8", "int8")
IMPORT_SEED = 0
NUMPY_SEEDS = 1 << 32
BYTES_PER_INPUT_BYTE = 2  # for sizing the work of a recipe that does not count its bytes
FIELD_FORMS: dict[int | str, str] = {
    "config": "a dict from names to finite numbers, text or booleans",
    "tags": 'a tuple of texts, such as ("cpu",)',
}

_completed: dict[int, Recipe] = {}  # by the declaration's id; `import_file` keeps that alive


def describe_error(error: BaseException, file: Path | None) -> str:
    """One line, such as "mine.py:12: ValueError: too wide"."""
    if isinstance(error, SyntaxError | ValueError) and "cannot contain null bytes" in str(error):
        return "Python cannot read UTF-16, or what is not text; save it as UTF-8"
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
    _seed_torch(IMPORT_SEED)  # so that a module's random weights are the same in every process
    try:
        # Not through the bytecode cache, which misses an edit of equal length within one second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise CookbookError(f"cannot load {file.name}: {describe_error(error, file)}") from error
    return module


def forget_files() -> None:
    """Each file runs again when it is next asked for."""
    import_file.cache_clear()
    _completed.clear()


def recipe_from_file(file: Path, name: str | None = None) -> Recipe:
    """`name` chooses where the file declares several."""
    values = vars(import_file(file)).values()
    found = [*{id(value): value for value in values if isinstance(value, public.Recipe)}.values()]
    named = [recipe for recipe in found if recipe.name == name] if len(found) > 1 else found
    if len(named) != 1:
        choice = f": name one of {', '.join(str(recipe.name) for recipe in found)}" * bool(found)
        raise CookbookError(
            f"{file.name} must declare one cc.Recipe; it declares {len(found)}{choice}"
        )
    if id(named[0]) not in _completed:
        _completed[id(named[0])] = complete(named[0], file)
    return _completed[id(named[0])]


def complete(declared: public.Recipe, file: Path) -> Recipe:
    """Checks a user's declaration, and fills in what it leaves out."""
    if fault := _fault_in(declared):
        raise CookbookError(f"{file.name}: {fault}")
    fields: dict[str, Any] = {
        name: _naming_errors(getattr(declared, name), name, file)
        for name in (*REQUIRED_FUNCTIONS, *OPTIONAL_FUNCTIONS, "tolerance")
        if callable(getattr(declared, name))
    }
    fields["inputs"] = _seeded(fields["inputs"])
    fields["baselines"] = baselines_of(declared)
    sizes: dict[str, float] = {}

    def estimated_bytes(case: Case) -> float:
        from cuda_cookbook.harness.check.survey import input_bytes

        if (key := repr(case.config)) not in sizes:
            sizes[key] = BYTES_PER_INPUT_BYTE * input_bytes(recipe, case)
        return sizes[key]

    estimates: dict[str, Any] = {"flops": lambda case: 0.0, "bytes": estimated_bytes}
    recipe: Recipe = Recipe(
        **vars(declared) | estimates | fields,
        estimated=tuple(name for name in estimates if name not in fields),
    )
    for case in declared.cases:
        if fault := _fault_on(recipe, case):
            raise CookbookError(f"{file.name}: on the case {case.name!r}, {fault}")
    has_infinities = any(case.values == "infinite" for case in declared.cases)
    return replace(recipe, takes_infinities=declared.takes_infinities or has_infinities)


def _fault_in(recipe: public.Recipe) -> str | None:
    if not isinstance(recipe.name, str) or not recipe.name.strip():
        return "the recipe needs a name"
    for name in REQUIRED_FUNCTIONS + OPTIONAL_FUNCTIONS:
        function = getattr(recipe, name)
        if not callable(function) and (function is not None or name in REQUIRED_FUNCTIONS):
            return f"`{name}` must be a function"
    if recipe.baselines and not (
        isinstance(recipe.baselines, Mapping)
        and all(callable(f) or (f is None and n in DERIVED) for n, f in recipe.baselines.items())
    ):
        return "`baselines` must map names to functions"
    for name in ("backward", "takes_infinities"):
        if not isinstance(getattr(recipe, name), bool):
            return f"`{name}` must be True or False"
    mutates = () if recipe.mutates is None else recipe.mutates
    if not (isinstance(mutates, list | tuple) and all(type(i) is int and i >= 0 for i in mutates)):
        return "`mutates` must list positions of arguments, such as (0,)"
    if recipe.check and recipe.tolerance is not None:
        return "`check` takes the place of `tolerance`; give one of them"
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


def _fault_on(recipe: Recipe, case: Case) -> str | None:
    def is_amount(value: object) -> bool:
        return isinstance(value, int | float) and 0 <= value < math.inf

    for name in ("flops", "bytes"):
        if name not in recipe.estimated and not is_amount(count := getattr(recipe, name)(case)):
            return f"`{name}` must return a number from 0 up, not {count!r}"
    if recipe.tolerance is not None:
        own = recipe.tolerance(case) if callable(recipe.tolerance) else recipe.tolerance
        is_named = isinstance(own, Mapping) and own and own.keys() <= {"atol", "rtol"}
        if not (is_named and all(map(is_amount, own.values()))):
            return '`tolerance` must be such a dict as {"atol": 1e-3, "rtol": 1e-2}'
    if recipe.precision and recipe.precision(case) not in PRECISIONS:
        return f"`precision` must return one of {', '.join(PRECISIONS)}"
    return None


def _seed_torch(seed: int) -> None:
    import torch

    # `torch.manual_seed` takes a millisecond over the devices that are not there.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)


def _seeded(inputs: Callable[[Case, Draw], Any]) -> Callable[[Case, Draw], Any]:
    """So that a plain `torch.randint` gives the candidate and the judge the same values."""

    @wraps(inputs)
    def call(case: Case, draw: Draw) -> Any:
        import numpy as np

        seed = draw.generator.initial_seed() ^ GLOBAL_SEED_MASK
        states = random.getstate(), np.random.get_state()
        for set_seed in (_seed_torch, random.seed, np.random.seed):
            set_seed(seed % NUMPY_SEEDS if set_seed is np.random.seed else seed)
        try:
            return inputs(case, draw)
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])

    return call


def _naming_errors(function: Callable[..., Any], role: str, file: Path) -> Callable[..., Any]:
    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (Exception, SystemExit) as error:
            if role == "check" and isinstance(error, AssertionError):
                return describe_error(error, file)
            cause = describe_error(error, file)
            place = "" if file.name in cause else f"{file.name}: "
            raise CookbookError(f"`{role}` failed: {place}{cause}") from error

    return call

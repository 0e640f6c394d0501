"""What a result depends on, as four hashes. Needs no torch, nvcc or GPU."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from cuda_cookbook.build.sources import unit_digest
from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.contender import Contender, baseline_of, variant_of
from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.paths import PACKAGE
from cuda_cookbook.core.protocol import PROTOCOL
from cuda_cookbook.core.recipe import Case, Lazy, Recipe
from cuda_cookbook.core.variant import Unit, freeze
from cuda_cookbook.results.receipts.common import Hashes, Value
from cuda_cookbook.results.receipts.digest import code_digest, digest, imported_modules

# The keys of params.yaml that each kind reads.
SETTINGS = {
    "fuzz": ("tolerance.", "fuzz."),
    "bench": ("tolerance.", "bench."),
    "profile": ("bench.cache",),
    "calibration": ("tolerance.", "bench.", "gate."),
}

RECIPE_MODULE = re.compile(r"cuda_cookbook\.(ops\.\w+\.(?:reference|inputs|config|baselines))")

# A generator of random cases is known by this many of its draws.
PROBE_DRAWS = 64


def hashes(
    kind: str,
    recipe: Recipe,
    contender: Contender,
    cases: Sequence[Case],
    params: Params,
    capability: Capability | None,
) -> Hashes:
    own = declared(recipe, cases, params)
    return Hashes(
        sources=digest(_sources(recipe, contender, own, capability)),
        cases=digest([_case(kind, recipe, case) for case in own]),
        settings=digest([params.seed, settings(kind, params)]),
        method=digest(_method(kind, recipe)),
    )


def settings(kind: str, params: Params) -> dict[str, Value]:
    flat = {
        f"{section}.{key}": value
        for section, values in params.model_dump(exclude={"seed"}).items()
        for key, value in values.items()
    }
    return {key: value for key, value in flat.items() if key.startswith(SETTINGS[kind])}


def declared(recipe: Recipe, cases: Sequence[Case], params: Params) -> list[Case]:
    """Those of `cases` that the recipe lists, by name: not the fuzzer's random ones."""
    names = {case.name for case in recipe.all_cases(params)}
    by_name = {case.name: case for case in cases if case.name in names}
    return [by_name[name] for name in sorted(by_name)]


def _case(kind: str, recipe: Recipe, case: Case) -> list[Any]:
    problem = [case.name, dict(case.config), case.values, case.layout, "grid" in case.tags]
    if kind == "fuzz":
        return problem
    precision = recipe.precision(case) if recipe.precision else None
    return [*problem, float(recipe.flops(case)), float(recipe.bytes(case)), precision]


def _method(kind: str, recipe: Recipe) -> list[Any]:
    parts: list[Any] = [PROTOCOL, _function(recipe.inputs)]
    if kind != "profile":
        parts += [_function(recipe.reference), _function(recipe.yardstick)]
        parts += [recipe.exact, recipe.repeatable, recipe.takes_infinities]
    if kind == "bench":
        parts.append(recipe.host_bound)
    if kind == "fuzz" and recipe.random_config:
        random = Random(0)
        draws = [dict(recipe.random_config(random)) for _ in range(PROBE_DRAWS)]
        parts.append(draws)
    return parts


def _sources(
    recipe: Recipe, contender: Contender, cases: Sequence[Case], capability: Capability | None
) -> Any:
    if contender.kind == "baseline":
        baseline = baseline_of(recipe, contender)
        return [_function(baseline.run), baseline.on_host]
    if contender.file and contender.file.suffix == ".py":
        return [_file(contender.file), contender.function, dict(contender.overrides)]
    if contender.file and capability:
        return _units([Unit(contender.file, freeze(contender.overrides), capability)])
    if contender.kind != "variant" or not (recipe.kernels and capability):
        return None
    variant = variant_of(recipe, contender)
    units = {unit for case in cases for unit in recipe.kernels.units(variant, case, capability)}
    return [
        _units(units or [variant.unit(capability)]),
        _function(recipe.kernels.bind),
        _modules(recipe.kernels.launch_modules),
    ]


def _units(units: Iterable[Unit]) -> list[str]:
    try:
        return sorted(map(unit_digest, units))
    except BuildError:  # it cannot be built either, and its receipt must still say so
        return []


def _function(function: Callable[..., Any] | None) -> Any:
    if isinstance(function, Lazy):
        return [_modules(_with_helpers(function.module)), function.name]
    if isinstance(function, partial):
        arguments = [*function.args, *function.keywords.values()]
        described = [_function(value) if callable(value) else value for value in arguments]
        return [_function(function.func), list(function.keywords), described]
    if not inspect.isfunction(function):
        return getattr(function, "__name__", type(function).__name__)
    file = Path(function.__code__.co_filename)
    if file.is_relative_to(PACKAGE):  # its file also lists the cases, which are hashed apart
        return code_digest(textwrap.dedent(inspect.getsource(function)))
    return [_file(file), function.__name__]


def _with_helpers(module: str) -> set[str]:
    """A recipe's module, and those that it imports from the folder of any recipe."""
    found, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name not in found and _path(name).is_file():
            found.add(name)
            if name.startswith("ops."):
                imported = map(RECIPE_MODULE.fullmatch, imported_modules(_path(name).read_bytes()))
                pending += [match[1] for match in imported if match]
    return found


def _modules(names: Iterable[str]) -> list[str | None]:
    return [_file(_path(name)) for name in sorted(names)]


def _path(module: str) -> Path:
    """`module` is relative to cuda_cookbook, such as "check.judge"."""
    return PACKAGE / f"{module.replace('.', '/')}.py"


def _file(path: Path) -> str | None:
    return code_digest(path.read_bytes()) if path.is_file() else None

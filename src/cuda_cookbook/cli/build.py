"""`cookbook build`: compile ahead of time, and show what each kernel uses."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from cuda_cookbook.build.builder import Built, build_shim, try_build
from cuda_cookbook.build.cache import export
from cuda_cookbook.build.plan import default_architectures, drawn_cases, parse_architectures, plan
from cuda_cookbook.build.sources import unit_digest
from cuda_cookbook.build.targets import ShimTarget
from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.cli.table import table
from cuda_cookbook.core.cards import architecture
from cuda_cookbook.core.errors import BuildError, CookbookError, UnavailableError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import Recipe, selects
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.harness.check.generate import random_cases
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names

HEADER = ("variant", "arch", "kernel", "registers", "static shared B", "spilled B", "config")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", metavar="RECIPE[:VARIANT]", help="default: all")
    parser.add_argument(
        "--arch",
        action="append",
        help="such as 8.9; default: TORCH_CUDA_ARCH_LIST, else the visible cards, else 9.0",
    )
    parser.add_argument(
        "--only", action="append", metavar="CASE", help="only what this case or tag needs"
    )
    parser.add_argument("--shipped", action="store_true", help="only variants that a cc op picks")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="for a wheel: build the configs that no case needs too, and copy all here",
    )
    parser.add_argument("--params", type=Path, metavar="FILE", help="default: ./params.yaml")


def run(options: Namespace) -> Outcome:
    units = _plan(options)
    results = try_build(units)
    built = {unit: result for unit, result in results.items() if isinstance(result, Built)}
    errors = [str(result) for result in results.values() if isinstance(result, BuildError)]
    if not built:
        raise BuildError(errors[0])  # the rest share its cause, as a rule
    shim = build_shim()
    if options.out:
        export(shim, ShimTarget().digest(), options.out)
        for unit, result in built.items():
            export(result, unit_digest(unit), options.out)

    rows = [row for unit, result in built.items() for row in _rows(units[unit], unit, result)]
    summary = f"{len(built)} of {len(units)} units are built; none was run."
    data = {
        "units": [_record(units[unit], unit, result) for unit, result in built.items()],
        "errors": errors,
    }
    text = "\n".join([table(HEADER, rows), *errors, summary])
    return Outcome(text, data, Exit.FAILURE if errors else Exit.SUCCESS)


def _plan(options: Namespace) -> dict[Unit, str]:
    recipe_name, _, variant_name = (options.target or "").partition(":")
    recipes = map(built_in_recipe, [recipe_name] if options.target else recipe_names())
    params = load_params(options.params)
    cases = [(r, [c for c in r.all_cases(params) if selects(options.only, c)]) for r in recipes]
    if not any(selected for _, selected in cases):
        raise CookbookError(f"no case is named or tagged {options.only}; see `cookbook list`")
    capabilities = (
        parse_architectures(" ".join(options.arch), "--arch")
        if options.arch
        else default_architectures()
    )
    units: dict[Unit, str] = {}
    for recipe, selected in cases:
        variants = [v for v in _variants(recipe, variant_name) if v.shipped or not options.shipped]
        drawn = [] if options.only else random_cases(recipe, params, small=False)
        drawn += drawn_cases(recipe) if options.out and not options.only else []
        needed = plan(recipe, variants, selected + drawn, capabilities)
        units = {unit: f"{recipe.name}:{v.name}" for unit, v in needed.items()} | units
    if not units:
        cards = ", ".join(architecture(capability).target for capability in capabilities)
        raise UnavailableError(f"nothing that was asked for has a kernel for {cards}")
    return dict(sorted(units.items(), key=lambda item: item[1].partition(":")[0]))


def _variants(recipe: Recipe, name: str) -> list[Variant]:
    chosen = [variant for variant in recipe.variants if name in ("", variant.name)]
    if name and not chosen:
        known = ", ".join(variant.name for variant in recipe.variants)
        raise CookbookError(f"{recipe.name} has no variant {name!r}; choose from {known}")
    return chosen


def _rows(target: str, unit: Unit, built: Built) -> list[tuple[str, ...]]:
    config = " ".join(f"{name}={value}" for name, value in unit.config)
    return [
        (
            target,
            architecture(unit.capability).target,
            kernel.name.partition("<")[0].rpartition("::")[2],
            *map(str, (kernel.registers, kernel.shared_bytes, kernel.spill_bytes)),
            config,
        )
        for kernel in built.kernels
    ]


def _record(target: str, unit: Unit, built: Built) -> dict[str, object]:
    return {
        "target": target,
        "architecture": architecture(unit.capability).target,
        "config": dict(unit.config),
        "library": str(built.library),
        "kernels": [asdict(kernel) for kernel in built.kernels],
    }

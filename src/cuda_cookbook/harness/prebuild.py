"""Compiles ahead of time: for a run, so that no time limit is spent on nvcc, or on request."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cuda_cookbook.build.builder import Built, build_shim, try_build
from cuda_cookbook.build.cache import export
from cuda_cookbook.build.plan import default_architectures, drawn_cases, plan, plan_sample
from cuda_cookbook.build.sources import unit_digest
from cuda_cookbook.build.targets import ShimTarget
from cuda_cookbook.core.cards import Capability, architecture
from cuda_cookbook.core.errors import BuildError, CookbookError, UnavailableError
from cuda_cookbook.core.files.output import require_writable_folder
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Recipe, selects
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.harness.check.generate import random_cases
from cuda_cookbook.harness.machine import capability_of_all_cards
from cuda_cookbook.harness.saving import keeping
from cuda_cookbook.harness.verdict import Verdict
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names


def build_each(needs: Sequence[Sequence[Unit]]) -> list[str | None]:
    """Builds every contender's units side by side. For each: why it cannot run, or None."""
    built = try_build(unit for needed in needs for unit in needed)
    if any(isinstance(result, Built) for result in built.values()):
        build_shim()
    return [
        next((str(built[unit]) for unit in needed if isinstance(built[unit], BuildError)), None)
        for needed in needs
    ]


@contextmanager
def compiling_ahead(sources: Sequence[Path]) -> Iterator[None]:
    """Fills the build cache while the caller imports torch. The run's own build reports errors."""
    with ThreadPoolExecutor() as pool:
        if sources and (capability := capability_of_all_cards()):
            pool.submit(try_build, [Unit(source, (), capability) for source in sources])
            pool.submit(build_shim)
        yield


@dataclass(frozen=True)
class BuildResult:
    built: tuple[tuple[str, Unit, Built], ...]  # each with its "RECIPE:VARIANT"
    errors: tuple[str, ...]

    @property
    def verdict(self) -> Verdict:
        return "failed" if self.errors else "passed"


def build_variants(
    target: str | None,
    params: Params,
    *,
    only: Sequence[str] | None = None,
    capabilities: Sequence[Capability] | None = None,
    shipped_only: bool = False,
    sample: bool = False,
    out: Path | None = None,
) -> BuildResult:
    """`target` is RECIPE[:VARIANT], or None for all. `out` gets all that a wheel should carry."""
    if out:
        require_writable_folder(out, out)
    recipe_name, _, variant_name = (target or "").partition(":")
    recipes = map(built_in_recipe, [recipe_name] if target else recipe_names())
    cases = [(r, [c for c in r.all_cases(params) if selects(only, c)]) for r in recipes]
    if not any(selected for _, selected in cases):
        raise CookbookError(f"no case is named or tagged {only}; see `cookbook list`")
    capabilities = capabilities or default_architectures()
    units_of = plan_sample if sample else plan
    names: dict[Unit, str] = {}
    for recipe, selected in cases:
        variants = [v for v in _variants(recipe, variant_name) if v.shipped or not shipped_only]
        drawn = [] if only else random_cases(recipe, params, small=False)
        drawn += drawn_cases(recipe) if out and not only else []
        for unit, variant in units_of(recipe, variants, selected + drawn, capabilities).items():
            names.setdefault(unit, f"{recipe.name}:{variant.name}")
    if not names:
        cards = ", ".join(architecture(capability).target for capability in capabilities)
        raise UnavailableError(f"nothing that was asked for has a kernel for {cards}")

    results = try_build(names)
    built = tuple((names[u], u, found) for u, found in results.items() if isinstance(found, Built))
    errors = tuple(str(result) for result in results.values() if isinstance(result, BuildError))
    if not built:
        raise BuildError(errors[0])  # the rest share its cause, as a rule
    result, shim = BuildResult(built, errors), build_shim()
    if out:
        with keeping(result):
            export(shim, ShimTarget().digest(), out)
            for _, unit, found in built:
                export(found, unit_digest(unit), out)
    return result


def _variants(recipe: Recipe, name: str) -> list[Variant]:
    chosen = [variant for variant in recipe.variants if name in ("", variant.name)]
    if name and not chosen:
        known = ", ".join(variant.name for variant in recipe.variants)
        raise CookbookError(f"{recipe.name} has no variant {name!r}; choose from {known}")
    return chosen

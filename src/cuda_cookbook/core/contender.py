"""Names of things to run, small enough to send to a worker process."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

from cuda_cookbook.core.recipe import Baseline, Recipe
from cuda_cookbook.core.variant import Config, Variant

ContenderKind = Literal["variant", "baseline", "candidate"]

DEFAULT_TIMEOUT_S = 60.0  # for one contender on one case


class HasRecipe(Protocol):
    @property
    def recipe(self) -> Recipe: ...


@dataclass(frozen=True)
class RecipeRef:
    name: str
    file: Path | None = None  # a user's own recipe, or a problem in another project's format
    problem_tolerance: bool = False  # that format's tolerance, in place of ours
    supplied: HasRecipe | None = None  # what `cc.check` or `cc.bench` was given


@dataclass(frozen=True)
class Contender:
    kind: ContenderKind
    name: str
    file: Path | None = None  # a candidate's .cu or .py
    function: str | None = None  # in a .py candidate or, with no file, among the recipe's
    overrides: Config = field(default_factory=dict, hash=False)  # a sweep's point

    @property
    def is_cuda(self) -> bool:
        """True for what nvcc compiles: a variant or a .cu candidate."""
        return self.kind == "variant" or (self.kind == "candidate" and self.function is None)


def variant_of(recipe: Recipe, contender: Contender) -> Variant:
    """The declared variant, with the contender's overrides in its config."""
    variant = {variant.name: variant for variant in recipe.variants}[contender.name]
    if not contender.overrides:
        return variant
    return replace(variant, config={**variant.config, **contender.overrides})


def baseline_of(recipe: Recipe, contender: Contender) -> Baseline:
    return {baseline.name: baseline for baseline in recipe.all_baselines()}[contender.name]

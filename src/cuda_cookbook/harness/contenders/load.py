"""Turns the name of a recipe or a contender into the thing itself. Imports without torch."""

import inspect
from pathlib import Path
from typing import Any

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.contender import Contender, RecipeRef, baseline_of, variant_of
from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.recipe import Case, Implementation, Recipe
from cuda_cookbook.core.variant import Unit, freeze
from cuda_cookbook.harness.contenders.user_code import import_file, recipe_from_file
from cuda_cookbook.harness.formats.problem import ProblemRecipe, read_problem
from cuda_cookbook.ops.registry import built_in_recipe


def load_recipe(ref: RecipeRef) -> Recipe:
    if ref.supplied:
        return ref.supplied.recipe
    if ref.file and (problem := read_problem(ref.file, ref.problem_tolerance)):
        return problem
    return recipe_from_file(ref.file, ref.name) if ref.file else built_in_recipe(ref.name)


def units(
    recipe: Recipe, contender: Contender, case: Case, capability: Capability
) -> tuple[Unit, ...]:
    """What to build first. Empty for Python, and for a variant that does not take the case."""
    if contender.kind == "variant" and recipe.kernels:
        variant = variant_of(recipe, contender)
        runs = variant.runs_on(capability)
        return recipe.kernels.units(variant, case, capability) if runs else ()
    if contender.file and contender.is_cuda:
        return (Unit(contender.file, freeze(contender.overrides), capability),)
    return ()


def timed_on(recipe: Recipe, contender: Contender) -> tuple[str, ...] | None:
    """The names or tags of the cases that it is kept to. None means all."""
    if contender.kind == "candidate":
        return None
    return (variant_of if contender.kind == "variant" else baseline_of)(recipe, contender).timed_on


def is_rival(recipe: Recipe, contender: Contender) -> bool:
    return contender.kind == "baseline" and baseline_of(recipe, contender).rival


def is_on_host(recipe: Recipe, contender: Contender) -> bool:
    return contender.kind == "baseline" and baseline_of(recipe, contender).on_host


def load(recipe: Recipe, contender: Contender) -> Implementation:
    """This runs a candidate's file, so call it in a worker.

    The result raises UnsupportedError on arguments that the contender declines.
    """
    import torch

    from cuda_cookbook.harness.check.outputs import in_role
    from cuda_cookbook.harness.contenders.cuda_candidate import CudaCandidate
    from cuda_cookbook.runtime.interception import keep_compiling

    keep_compiling()
    # PyTorch's convolutions use TF32 unless they are told not to. A candidate's file may ask again.
    cases = () if callable(recipe.cases) else recipe.cases
    precisions = {recipe.precision(case) for case in cases if recipe.precision}
    torch.backends.cudnn.allow_tf32 = "tf32" in precisions
    if contender.kind == "variant" and recipe.kernels:
        return in_role(recipe, recipe.kernels.bind(variant_of(recipe, contender)))
    if contender.function and contender.file is None:
        return in_role(recipe, _declining(recipe.functions[contender.function], {}))
    if contender.file is None:
        return in_role(recipe, baseline_of(recipe, contender).run)
    if contender.function:
        keywords = dict(contender.overrides)
        function = _python_candidate(recipe, contender.file, contender.function, keywords)
        return in_role(recipe, function)
    return CudaCandidate(recipe, contender.file, contender.overrides)


def _python_candidate(
    recipe: Recipe, file: Path, name: str, keywords: dict[str, int | str]
) -> Implementation:
    function = (
        recipe.load_answer(file, name)
        if isinstance(recipe, ProblemRecipe)
        else getattr(import_file(file), name, None)
    )
    if not callable(function):
        raise CookbookError(f"{file.name} has no function named {name!r}")

    return _declining(function, keywords)


def _declining(function: Implementation, keywords: dict[str, int | str]) -> Implementation:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs, **keywords)
        except NotImplementedError as error:
            raise UnsupportedError(str(error) or "not implemented") from error
        except TypeError:
            _check_signature(function, len(args), [*kwargs])
            raise

    return call


def _check_signature(function: Implementation, positional: int, given: list[str]) -> None:
    """`def attention(q, k, v)` makes no claim about a call with `is_causal=True`."""
    try:
        signature, args = inspect.signature(function), [None] * positional
    except ValueError:  # one of torch's own
        return
    try:
        signature.bind_partial(*args)
    except TypeError:
        raise CookbookError(f"does not take the recipe's {positional} arguments") from None
    for keyword in given:
        try:
            signature.bind_partial(*args, **{keyword: None})
        except TypeError:
            raise UnsupportedError(f"it has no parameter `{keyword}`") from None

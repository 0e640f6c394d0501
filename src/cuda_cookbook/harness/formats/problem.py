"""Tells a problem from a user's recipe, and says how its recipe differs. Imports without torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.recipe import Implementation, Recipe
from cuda_cookbook.harness.contenders.user_code import import_file

KERNELBENCH_NAMES = ("Model", "get_inputs", "get_init_inputs")
YAML_SUFFIXES = (".yml", ".yaml")


@dataclass(frozen=True, kw_only=True)
class ProblemRecipe(Recipe):
    """Only what a call returns is judged, even where the reference works in place."""

    entry: str  # what an answer's file defines
    # Makes an answer's file and a name in it into a function of the recipe's arguments.
    load_answer: Callable[[Path, str], Implementation]
    # True where an answer may overwrite any input, and not just those that the reference does.
    inputs_are_scratch: bool


@cache
def read_problem(path: Path, own_tolerance: bool) -> ProblemRecipe | None:
    """None for a file in neither format."""
    if path.name == "reference.py" and path.with_name("task.yml").is_file():
        path = path.parent
    if path.is_dir() or path.suffix in YAML_SUFFIXES:
        from cuda_cookbook.harness.formats.gpu_mode import GpuMode

        return GpuMode(path, own_tolerance).recipe()
    names = vars(import_file(path))
    has_recipe = any(isinstance(value, public.Recipe) for value in names.values())
    if has_recipe or names.keys().isdisjoint(KERNELBENCH_NAMES):
        return None
    from cuda_cookbook.harness.formats.kernelbench import KernelBench

    return KernelBench(path, own_tolerance).recipe()

"""A recipe and candidates that a caller holds as objects, where the command line names files."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.contender import RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Implementation, Recipe
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.contenders.user_code import complete


@dataclass(frozen=True, eq=False)
class Supplied:
    source: public.Recipe | RecipeRef
    functions: Mapping[str, Implementation]  # the candidates, by name
    caller: Path  # the file that errors are placed in
    names: frozenset[str] = frozenset()  # of all candidates, files included

    @cached_property
    def recipe(self) -> Recipe:
        if isinstance(self.source, RecipeRef):
            recipe = load_recipe(self.source)
        else:
            recipe = complete(self.source, self.caller)
        baselines = tuple(replace(b, name=self._free(b.name)) for b in recipe.all_baselines())
        return replace(recipe, functions=self.functions, baselines=baselines)

    def _free(self, name: str) -> str:
        """Results go by name, and the caller's names are the ones that they will look up."""
        return self._free(f"{name} (baseline)") if name in self.names else name

    @cached_property
    def pickled(self) -> bytes:
        """Closures and lambdas too, which `pickle` alone refuses."""
        import cloudpickle

        try:
            return cloudpickle.dumps((self.source, self.functions, self.caller, self.names))
        except Exception as error:
            raise CookbookError(
                f"isolate=True must copy the functions to another process, and cannot: {error}. "
                "Import them from a module, or leave it out."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.pickled,)


def _unpickled(pickled: bytes) -> Supplied:
    return Supplied(*pickle.loads(pickled))

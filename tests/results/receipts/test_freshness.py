from importlib import import_module
from importlib.util import find_spec

import pytest

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names
from cuda_cookbook.results.receipts.freshness import METHOD_PACKAGES, hashes


def test_every_module_that_a_hash_should_cover_exists():
    packages = {name for names in METHOD_PACKAGES.values() for name in names}
    modules = {
        m for name in packages for m in import_module(f"cuda_cookbook.{name}").METHOD_MODULES
    }
    modules |= {m for name in recipe_names() for m in built_in_recipe(name).kernels.launch_modules}
    assert [module for module in modules if not find_spec(f"cuda_cookbook.{module}")] == []


@pytest.mark.parametrize(("name", "function"), [("mine.cu", None), ("mine.py", "add")])
def test_a_candidates_hash_follows_its_file_and_its_overrides(tmp_path, name, function):
    recipe, params, file = built_in_recipe("add"), load_params(), tmp_path / name

    def sources(text, **overrides):
        file.write_text(text)
        candidate = Contender("candidate", name, file, function, overrides)
        return hashes("bench", recipe, candidate, [], params, (9, 0)).sources

    assert sources("x = 1") == sources("x = 1")
    assert len({sources("x = 1"), sources("x = 2"), sources("x = 1", tile=2)}) == 3

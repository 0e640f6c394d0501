import pytest

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.results.receipts.freshness import hashes


@pytest.mark.parametrize(("name", "function"), [("mine.cu", None), ("mine.py", "add")])
def test_a_candidates_hash_follows_its_file_and_its_overrides(tmp_path, name, function):
    recipe, params, file = built_in_recipe("add"), load_params(), tmp_path / name

    def sources(text, **overrides):
        file.write_text(text)
        candidate = Contender("candidate", name, file, function, overrides)
        return hashes("bench", recipe, candidate, [], params, (9, 0)).sources

    assert sources("x = 1") == sources("x = 1")
    assert len({sources("x = 1"), sources("x = 2"), sources("x = 1", tile=2)}) == 3

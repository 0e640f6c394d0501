import pytest

from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import Case, Recipe


@pytest.fixture(scope="session")
def params():
    return load_params()


@pytest.fixture
def recipe_of():
    """A recipe of one matrix argument, with one case."""

    def build(reference, shape=(32, 48), dtype="fp32", values="randn", tags=(), **fields):
        case = Case("only", {}, values=values, tags=tags)
        recipe = Recipe(
            name="test",
            cases=[case],
            inputs=lambda case, draw: (draw(*shape, dtype=dtype),),
            reference=reference,
            flops=lambda case: 1,
            bytes=lambda case: 1,
            **fields,
        )
        return recipe, case

    return build

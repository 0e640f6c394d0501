import textwrap

import pytest

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.params import load_params

RECIPE = """
import os, time, torch
import cuda_cookbook as cc

def slow(x):
    until = time.perf_counter() + 0.002
    while time.perf_counter() < until:
        pass
    return 2 * x

def refuses(x):
    from cuda_cookbook.core.errors import UnsupportedError
    raise UnsupportedError("too narrow")

def scribbles(x):
    return x.mul_(2).clone()

RECIPE = cc.Recipe(
    name="double",
    cases=[cc.Case("small", {"n": 4096}), cc.Case("large", {"n": 1 << 24}),
           cc.Case("vast", {"n": 1 << 42})],
    inputs=lambda case, draw: (draw(case["n"], dtype="fp32"),),
    reference=lambda x: 2 * x,
    flops=lambda case: case["n"],
    bytes=lambda case: 8 * case["n"],
    baselines={
        "sum": lambda x: x + x,
        "slow": slow,
        "wrong": lambda x: x.clone(),
        "refuses": refuses,
        "crashes": lambda x: os._exit(3),
        "scribbles": scribbles,
        "lazy": torch.empty_like,
    },
)
"""


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def doubling(tmp_path_factory):
    file = tmp_path_factory.mktemp("recipe") / "double.py"
    file.write_text(RECIPE)
    return RecipeRef("double", file)


@pytest.fixture
def params_with():
    def changed(**bench):
        params = load_params()
        quick = {"processes": 2, "samples": 12, "warmups": 4} | bench
        return params.model_copy(update={"bench": params.bench.model_copy(update=quick)})

    return changed


@pytest.fixture
def candidate(tmp_path):
    def write(name, source):
        file = tmp_path / f"{name}.py"
        file.write_text("import os, sys, time, torch\n" + textwrap.dedent(source))
        return Contender("candidate", name, file, "run")

    return write

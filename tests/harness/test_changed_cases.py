import pytest

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.selection import select

PARAMS = load_params()

RECIPE = """
import cuda_cookbook as cc
BASE = {"rows": 4, "eps": 1e-5, "bias": False, "mode": "1"}
RECIPE = cc.Recipe(
    name="pairs",
    cases=[cc.Case("a", BASE), cc.Case("b", BASE | {"rows": 8}, tags=("cpu",))],
    inputs=lambda case, draw: (draw(case["rows"], dtype="fp32"),),
    reference=lambda x: x.view(-1, 2).sum(1),
)
"""


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    file = tmp_path_factory.mktemp("recipe") / "pairs.py"
    file.write_text(RECIPE)

    def cases(*changes, only=None):
        chosen = select(None, PARAMS, recipe_file=file, device="cpu", changes=changes, only=only)
        return chosen.cases

    return cases


def test_each_value_gets_the_type_that_its_key_has(cases):
    (case,) = cases("rows=1e3", "eps=1", "bias=True", "mode=16")
    assert case.name == "a+rows=1000,eps=1.0,bias=True,mode=16"
    assert list(map(type, case.config.values())) == [int, float, bool, str]


def test_each_named_case_is_changed_and_twins_are_run_once(cases):
    assert [case["rows"] for case in cases("eps=0.5", only=["a", "b"])] == [4, 8]
    assert [case.name for case in cases("rows=6", only=["a", "b"])] == ["a+rows=6"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (["row=2"], "no case has the key 'row'"),
        (["rows"], "KEY=VALUE"),
        (["rows=many"], "rows takes a number"),
        (["eps=nan"], "eps takes a number"),
        (["bias=2"], "true or false"),
        (["rows=2", "rows=4"], "twice"),
        (["rows=0"], "empty"),
        (["rows=-2"], "negative"),
        (["rows=2.5"], "cannot take rows=2.5"),
        (["rows=7"], "`reference` failed: pairs.py"),
    ],
)
def test_what_the_recipe_cannot_take_is_refused_with_its_keys(cases, changes, cause):
    with pytest.raises(CookbookError, match=cause) as error:
        cases(*changes)
    assert all(f"{key} (such as" in str(error.value) for key in ("rows", "eps", "bias", "mode"))


def test_a_built_in_case_leaves_the_grid_and_is_not_swapped_on_a_cpu():
    (case,) = select(
        "attention", PARAMS, device="cpu", changes=["seq=96", "causal=true", "dtype=fp16"]
    ).cases
    assert (case["seq"], case["causal"], case["batch"]) == (96, True, 32)
    assert "grid" not in case.tags
    with pytest.raises(CookbookError, match="cannot take dtype=half3"):
        select("attention", PARAMS, device="cpu", changes=["dtype=half3"])
    with pytest.raises(CookbookError, match="transposed takes"):
        select("matmul", PARAMS, device="cpu", changes=["transposed=yes"])

from dataclasses import replace

import pytest

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.quick import is_worth_the_wait, quick_cases
from cuda_cookbook.harness.selection import select
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names

PARAMS = load_params()

RECIPE = """
import cuda_cookbook as cc
RECIPE = cc.Recipe(
    name="double",
    cases=[cc.Case("a", {"n": 64}, tags=("both",)), cc.Case("b", {"n": 128}, tags=("both",))],
    inputs=lambda case, draw: (draw(case["n"], dtype="fp32"),),
    reference=lambda x: 2 * x,
    random_config=lambda random: {"n": random.randint(1, 99)},
)
"""


@pytest.fixture
def recipe_file(tmp_path):
    (tmp_path / "double.py").write_text(RECIPE)
    return tmp_path / "double.py"


@pytest.mark.parametrize("name", [name for name in recipe_names() if name != "overhead"])
def test_a_built_in_recipe_keeps_its_first_case_and_an_odd_size(name):
    cases = (recipe := built_in_recipe(name)).all_cases(PARAMS)
    first, odd = quick_cases(recipe, cases, PARAMS)
    assert first == cases[0]
    assert "edge" in odd.tags
    assert any(size > 1 and size % 2 for size in odd.config.values() if type(size) is int)


def test_a_users_recipe_loses_compile_and_gains_a_random_odd_size(recipe_file):
    whole = select(None, PARAMS, recipe_file=recipe_file, device="cpu")
    quick = whole.quickened()
    assert [c.name for c in whole.baselines] == ["eager", "compile"]
    assert [c.name for c in quick.baselines] == ["eager"]
    assert (quick.cases[0].name, quick.cases[1]["n"] % 2, len(quick.cases)) == ("a", 1, 2)
    assert (quick.params.bench.processes, quick.params.bench.samples) == (1, 20)
    assert quick.quickened() == quick


def test_what_was_named_stays(recipe_file):
    quick = select(
        "double:compile", PARAMS, recipe_file=recipe_file, device="cpu", only=["both"], quick=True
    )
    assert [case.name for case in quick.cases] == ["a", "b"]
    assert quick.subjects == (Contender("baseline", "compile"),)


def test_curiosities_are_not_waited_for():
    kept = filter(is_worth_the_wait, built_in_recipe("add").all_baselines())
    assert [baseline.name for baseline in kept] == ["torch"]


def test_a_quick_run_has_other_settings_and_a_label_changes_no_hash():
    whole = select("add", PARAMS, device="cpu")

    def hashes(selection, kind):
        return selection.header(kind, whole.baselines[0], whole.cases, "run")["hashes"]

    for kind in ("fuzz", "bench"):
        assert hashes(replace(whole, label="mine"), kind) == hashes(whole, kind)
        assert hashes(whole.quickened(), kind).settings != hashes(whole, kind).settings

import pytest
import torch

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.contenders.user_code import recipe_from_file

FIELDS = {
    "name": "'double'",
    "cases": "[cc.Case('one', {'n': 4})]",
    "inputs": "lambda case, draw: (draw(case['n'], dtype='fp32'),)",
    "reference": "lambda x: 2 * x",
    "flops": "lambda case: case['n']",
    "bytes": "lambda case: 8 * case['n']",
}


@pytest.fixture
def declare(tmp_path):
    def declare(**changes):
        fields = "".join(f"    {k}={v},\n" for k, v in (FIELDS | changes).items() if v)
        file = tmp_path / "mine.py"
        file.write_text(f"import torch, cuda_cookbook as cc\nMINE = cc.Recipe(\n{fields})\n")
        return recipe_from_file(file)

    return declare


def test_a_file_needs_only_four_fields(declare):
    recipe = declare(flops=None, bytes=None)
    assert recipe.counts(recipe.cases[0]) == (None, None)
    assert (recipe.name, recipe.bytes(recipe.cases[0]), recipe.variants) == ("double", 32, ())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": None}, r"mine.py:2: .*'inputs'"),
        ({"mutates": "0"}, "`mutates` must list positions"),
        ({"backward": "'yes'"}, "`backward` must be True or False"),
        ({"tolerance": "1e-3"}, "`tolerance` must be such a dict"),
        ({"tolerance": "{'atol': 1}", "check": "print"}, "give one of them"),
        ({"kernels": "1"}, "unexpected keyword argument 'kernels'"),
        ({"name": "(("}, r"mine.py:\d+: SyntaxError"),
        ({"name": "exit(0)"}, r"mine.py:3: called sys.exit\(0\)"),
        ({"reference": "3"}, "`reference` must be a function"),
        ({"cases": "[]"}, "at least one cc.Case"),
        ({"cases": "[cc.Case('a', {'n': 1})] * 2"}, "2 cases are named 'a'"),
        ({"cases": "[cc.Case('a', {'n': [1]})]"}, "`config` must be a dict"),
        ({"cases": "[cc.Case('a', {'n': 1}, tags='cpu')]"}, "`tags` must be a tuple"),
        ({"bytes": "lambda case: case['m']"}, "`bytes` failed: mine.py:8: KeyError: 'm'"),
        ({"flops": "lambda case: None"}, "`flops` must return a number"),
        ({"precision": "lambda case: 'int4'"}, "`precision` must return one of"),
        ({"baselines": "[abs]"}, "`baselines` must map names"),
    ],
)
def test_a_mistake_in_the_declaration_is_named(declare, changes, message):
    with pytest.raises(CookbookError, match=message):
        declare(**changes)


def test_the_reference_is_a_baseline_as_written_and_compiled_unless_that_is_dropped(declare):
    baselines = declare(baselines="{'own': abs, 'eager': None}").all_baselines()
    assert [(b.name, b.devices) for b in baselines] == [
        ("own", ("cuda", "cpu")),
        ("compile", ("cuda",)),
    ]


def test_a_file_without_a_recipe_is_refused(tmp_path):
    (tmp_path / "empty.py").touch()
    with pytest.raises(CookbookError, match="declares 0"):
        recipe_from_file(tmp_path / "empty.py")


def test_torchs_own_random_functions_follow_the_seed(declare):
    recipe = declare(inputs="lambda case, draw: (torch.randperm(99),)")
    first, again, other = (draw_arguments(recipe, recipe.cases[0], s, "cpu") for s in (1, 1, 2))
    assert torch.equal(*first.args, *again.args) and not torch.equal(*first.args, *other.args)


@pytest.mark.parametrize(
    ("reference", "message"),
    [("lambda x: exit(0)", r"mine.py:\d: called sys.exit"), ("torch.add", "mine.py: TypeError")],
)
def test_a_reference_that_fails_is_named_with_its_file(declare, reference, message):
    with pytest.raises(CookbookError, match=f"`reference` failed: {message}"):
        declare(reference=reference).reference(torch.ones(1))


def test_numpy_and_python_draw_the_same_inputs_from_the_same_seed(declare):
    shift = "__import__('numpy').random.rand() + __import__('random').random()"
    recipe = declare(inputs=f"lambda case, draw: (draw((2, 3), dtype='fp32') * 0 + {shift},)")
    a, b, c = (draw_arguments(recipe, recipe.cases[0], seed, "cpu").args[0] for seed in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c)


def test_a_utf16_file_is_told_to_become_utf8(tmp_path):
    (file := tmp_path / "mine.py").write_text("import torch\n", encoding="utf-16")
    with pytest.raises(CookbookError, match=r"mine.py: .*save it as UTF-8"):
        recipe_from_file(file)

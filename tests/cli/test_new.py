import json
import shlex

import pytest

from cuda_cookbook.build.targets import missing_tool
from cuda_cookbook.cli.main import run
from cuda_cookbook.harness.selection import parse_candidates


def test_the_printed_command_checks_the_new_file(tmp_path, capsys):
    file = tmp_path / "mes idées" / "$(x) a.py"
    assert run(["new", "add", str(file), "--json"]) == 0
    command = shlex.split(json.loads(capsys.readouterr().out)["commands"][0])
    assert run([*command[1:], "--device", "cpu", "--only", "one"]) == 0
    assert "$(x) a.py:run" in capsys.readouterr().out


def test_a_bare_name_gives_cuda_and_is_never_overwritten(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(["new", "matmul", "--json", "mine"]) == 0
    assert "COOKBOOK_ENTRY" in (tmp_path / "mine.cu").read_text()
    (tmp_path / "mine.cu").write_text("my work")
    assert run(["new", "add", "mine.cu"]) == 1
    assert "exists already" in capsys.readouterr().err
    assert (tmp_path / "mine.cu").read_text() == "my work"


def test_an_unknown_recipe_or_an_empty_name_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["new", "soufflé", "mine"]) == run(["new", "add", ""]) == 1
    assert not list(tmp_path.iterdir())


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["new", "add", "~old.py"]) == 0
    assert parse_candidates(["~old.py:run"])[0].file == tmp_path / "~old.py"


RECIPES = """
import torch
import cuda_cookbook as cc

def recipe(name, reference, **fields):
    return cc.Recipe(
        name=name,
        cases=[cc.Case('a "\\n', {"rows": 4})],
        inputs=lambda case, draw: (draw(case["rows"], 8, dtype="bf16"), draw(8, dtype="bf16")),
        reference=reference,
        **fields,
    )

def norm(x, double, eps: float = 1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * double, x.argmax(-1)

def update(x, step, dtype=torch.float32):
    x.sub_(step)

NORM, UPDATE = recipe("norm", norm, backward=True), recipe("update", update)
"""


@pytest.fixture
def recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my ops.py").write_text(RECIPES)
    return ["--recipe", "my ops.py"]


@pytest.mark.parametrize(
    ("name", "signature"),
    [("norm", "x, double, eps=1e-06"), ("update", "x, step, *args, **kwargs")],
)
def test_a_python_starter_for_a_users_recipe_passes(recipes, name, signature, tmp_path, capsys):
    assert run(["new", *recipes, name, "tries/mine.py", "--json"]) == 0
    assert f"def run({signature}):" in (tmp_path / "tries/mine.py").read_text()
    command = shlex.split(json.loads(capsys.readouterr().out)["commands"][0])
    assert run([*command[1:], "--device", "cpu", "--quick"]) == 0


def test_a_cuda_starter_for_a_users_recipe_names_every_tensor_and_compiles(
    recipes, tmp_path, capsys
):
    assert run(["new", "norm", *recipes, "mine"]) == 0
    text = (tmp_path / "mine.cu").read_text()
    for line in (
        "in_double = call.inputs[1];  // bfloat16 [8]",
        "in_eps = call.scalars[2];  // 1e-06",
        "in_grad_out0 = call.inputs[3];  // bfloat16 [4, 8]",
        "out1 = call.outputs[1];  // int64 [4]",
        "out3 = call.outputs[3];  // bfloat16 [8], the gradient of double",
    ):
        assert line in text
    if missing_tool():
        pytest.skip("needs nvcc")
    assert run(["fuzz", "norm", *recipes, "--candidate", "mine.cu", "--device", "cpu"]) == 2
    assert "mine.cu compiles" in capsys.readouterr().err


def test_a_users_recipe_is_listed_with_its_cases_and_baselines(recipes, capsys):
    assert run(["list", "norm", *recipes]) == 0
    assert run(["list", *recipes]) == run(["new", "mine.cu"]) == 1
    shown = capsys.readouterr()
    assert "norm\n  baselines: eager, compile" in shown.out
    assert 'a "\\n  rows=4' in shown.out
    assert "name one of norm, update" in shown.err

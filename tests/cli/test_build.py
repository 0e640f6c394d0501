import json

import pytest

from cuda_cookbook.cli.main import run


def test_a_variant_is_built_for_another_card_and_its_resources_are_shown(capsys):
    arguments = ["build", "add:one-per-thread", "--arch", "8.9", "--only", "cpu"]
    assert run([*arguments, "--json"]) == 0
    units = json.loads(capsys.readouterr().out)["units"]
    assert {(unit["target"], unit["architecture"]) for unit in units} == {
        ("add:one-per-thread", "sm_89")
    }
    assert run(arguments) == 0
    row = capsys.readouterr().out.splitlines()[1].split()
    assert int(row[3]) == units[0]["kernels"][0]["registers"] > 0


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["soufflé"], 1, "no recipe is named 'soufflé'"),
        (["add:fastest"], 1, "no variant 'fastest'"),
        (["add", "--only", "huge"], 1, "no case is named"),
        (["add", "--arch", "7.0"], 1, "need 8.0 or later"),
        (["attention:hopper", "--arch", "8.9"], 2, "has a kernel for sm_89"),
    ],
)
def test_what_cannot_be_built_is_named(capsys, arguments, code, cause):
    assert run(["build", *arguments]) == code
    assert cause in capsys.readouterr().err


def test_a_missing_compiler_is_reported_once(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert run(["build", "add"]) == 1
    assert capsys.readouterr().err.count("nvcc was not found") == 1

import json

import pytest

from cuda_cookbook.cli import stage
from cuda_cookbook.cli.main import build_parser
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import selects
from cuda_cookbook.harness.pipeline import layout
from cuda_cookbook.ops.registry import built_in_recipe


@pytest.fixture
def command_of(monkeypatch, tmp_path):
    def command_of(kind, recipe, gpu="NVIDIA L4", sanitizer=True):
        monkeypatch.chdir(tmp_path)
        layout.MACHINE.parent.mkdir(parents=True)
        layout.MACHINE.write_text(json.dumps({"gpu": gpu, "sanitizer": sanitizer}))
        commands = []
        monkeypatch.setattr(stage.main, "run", lambda command: commands.append(command) or 0)
        assert stage.measure(kind, recipe) == 0
        return commands[0]

    return command_of


@pytest.mark.parametrize(
    ("kind", "recipe", "sanitizer", "watched"),
    [
        ("fuzz", "attention", True, True),
        ("fuzz", "attention", False, False),
        ("fuzz", "add", True, False),
        ("bench", "attention", True, False),
    ],
)
def test_the_intricate_kernels_are_fuzzed_under_memcheck_where_it_is_installed(
    command_of, kind, recipe, sanitizer, watched
):
    assert ("--memcheck" in command_of(kind, recipe, sanitizer=sanitizer)) == watched


@pytest.mark.parametrize(
    ("kind", "recipe", "gpu", "left_out"),
    [
        ("bench", "attention", "NVIDIA L4", {"small", "small-causal"}),
        ("bench", "attention", None, set()),
        ("fuzz", "attention", "NVIDIA L4", set()),
        ("bench", "add", "NVIDIA L4", set()),  # its small sizes show where a GPU starts to pay
        ("bench", "overhead", "NVIDIA L4", set()),
    ],
)
def test_a_gpu_times_no_stand_in_but_checks_them(command_of, kind, recipe, gpu, left_out):
    only = build_parser([kind]).parse_args(command_of(kind, recipe, gpu)).only
    cases = built_in_recipe(recipe).all_cases(load_params())
    assert {case.name for case in cases if not selects(only, case)} == left_out

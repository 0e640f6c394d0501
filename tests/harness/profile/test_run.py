import os
import sys

import pytest

from cuda_cookbook.cli.main import run
from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.profile.run import profile, usual_cases
from cuda_cookbook.harness.selection import select
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.results.receipts.store import read_receipts


@pytest.mark.parametrize(
    ("recipe_name", "contender", "expected"),
    [
        ("attention", Contender("variant", "hopper"), ["s512"]),
        ("matmul", Contender("variant", "naive"), ["fp32-2048"]),  # it takes no fp16
        ("relu", Contender("baseline", "torch"), ["2^24", "add-relu"]),
    ],
)
def test_each_gets_its_first_timed_case_and_the_tagged_ones(recipe_name, contender, expected):
    recipe = built_in_recipe(recipe_name)
    cases = usual_cases(recipe, contender, recipe.all_cases(load_params()), (9, 0))
    assert [case.name for case in cases] == expected


# It reports every task as done, and then reads out a real report.
RECORDED_NCU = """
import os, pathlib, pickle, sys

if "--version" in sys.argv:
    print("Version 2025.3.1")
elif "--import" in sys.argv:
    print(pathlib.Path(__file__).with_name("page.csv").read_text())
else:
    assert "%" not in " ".join([*sys.argv, os.environ["TMPDIR"]])
    job_file, log = map(pathlib.Path, sys.argv[-2:])
    log.write_text("null\\n" * len(pickle.loads(job_file.read_bytes()).tasks))
    pathlib.Path(sys.argv[sys.argv.index("--export") + 1]).write_text("report")
"""


@pytest.fixture
def recorded_ncu(tmp_path, monkeypatch, pretend_gpu, recorded):
    (tmp_path / "page.csv").write_text(recorded("attention-h200.csv"))
    (tmp_path / "ncu").write_text(f"#!{sys.executable}{RECORDED_NCU}")
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("cuda_cookbook.harness.measure.ceilings.ceilings_of", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    pretend_gpu()


PROFILE = ["profile", "attention:sdpa-flash", "--only", "s512"]


def test_a_profile_is_shown_and_kept_in_one_place_if_the_other_cannot_be_written(
    recorded_ncu, tmp_path, capsys
):
    (tmp_path / ".cookbook").touch()
    assert run([*PROFILE, "--out", "out.json"]) == 1
    assert (tmp_path / "out.ncu-rep").exists() and read_receipts(tmp_path / "out.json")
    (tmp_path / ".cookbook").unlink()
    assert run([*PROFILE, "--out", "/dev/full"]) == 1
    assert len(list(tmp_path.glob(".cookbook/profiles/*.ncu-rep"))) == 1
    output = capsys.readouterr()
    assert output.out.count("Try next") == output.err.count("cannot be written") == 2


def test_a_profile_can_be_repeated_and_puts_no_report_beside_a_stream(recorded_ncu, tmp_path):
    (tmp_path / "null.json").symlink_to(os.devnull)
    assert [run([*PROFILE, "--out", name]) for name in ("a.json", "a.json", "null.json")] == [0] * 3
    assert [file.name for file in tmp_path.glob("*.ncu-rep")] == ["a.ncu-rep"]


def test_ncu_is_given_no_path_with_a_macro_in_it(recorded_ncu, tmp_path, monkeypatch):
    (odd := tmp_path / "100%host").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(odd))
    monkeypatch.setenv("TMPDIR", str(odd))
    monkeypatch.chdir(odd)
    assert run([*PROFILE, "--source", "--out", "%p.json"]) == 0
    assert (odd / "%p.ncu-rep").exists()


def test_a_candidate_that_does_not_compile_fails_the_run_and_the_others_are_profiled(
    recorded_ncu, tmp_path
):
    (tmp_path / "broken.cu").write_text("int broken = undeclared;")
    selection = select(
        "attention:sdpa-flash", load_params(), candidates=["broken.cu"], only=["s512"]
    )
    result = profile(selection, out=tmp_path / "out.json")
    (problem,), (receipt,) = result.problems, read_receipts(tmp_path / "out.json")
    assert (result.verdict, problem.subject) == ("failed", "broken.cu")
    assert "undeclared" in problem.reason
    assert (receipt.subject.name, receipt.cases[0].diagnosis.limit) == ("sdpa-flash", "uncoalesced")
    assert (tmp_path / "out.ncu-rep").read_text() == result.file.read_text() == "report"

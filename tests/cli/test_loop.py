"""An edit, a quick look, another edit: --quick, --set and --label through every command."""

import json
from pathlib import Path

import pytest

from cuda_cookbook.cli.main import run
from cuda_cookbook.harness.quick import WAS_QUICK, WAS_QUICK_CHECK
from cuda_cookbook.results.receipts.store import read_receipts
from cuda_cookbook.results.tracking import local

MINE = "from helper import add\ndef run(a, b): return add(a, b)\n"
HELPERS = {
    "old": "def add(a, b): return a + b\n",
    "new": "import time\ndef add(a, b):\n    time.sleep(0.002)\n    return a + b\n",
}
LABELS = {"old": "<b>one|two</b> $(x)", "new": "red \x1b[31m"}
QUICK = ["add", "--device", "cpu", "--quick", "--candidate", "mine.py:run"]


@pytest.fixture(scope="module")
def two_versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("mine.py").write_text(MINE)
        for version, text in HELPERS.items():
            Path("helper.py").write_text(text)
            flags = ["--set", "rows=3", "--set", "columns=5", "--label", LABELS[version]]
            assert run(["bench", *QUICK, *flags, "--out", f"{version}.json"]) == 0
        Path("helper.py").write_text("# edited since")
    return folder


def test_the_receipts_say_what_was_run_and_how(two_versions):
    (old, baseline), (new, _) = (read_receipts(two_versions / f"{v}.json") for v in HELPERS)
    assert old.hashes.sources != new.hashes.sources  # though only an imported module changed
    assert (old.label, old.is_quick, WAS_QUICK in old.warnings) == (LABELS["old"], True, True)
    assert (old.sources, baseline.sources) == ({"mine.py": MINE, "helper.py": HELPERS["old"]}, {})
    (result,) = old.cases
    assert result.case.name == "2^24+rows=3,columns=5"
    assert list(map(len, result.timing.samples_us)) == [20]


def test_compare_shows_the_labels_and_the_ratio_and_gives_no_verdict(
    two_versions, monkeypatch, capsys
):
    monkeypatch.chdir(two_versions)
    assert run(["compare", "new.json", "old.json", "--json"]) == 2
    data = json.loads(capsys.readouterr().out)
    assert (data["verdict"], data["labels"]) == ("inconclusive", LABELS)
    assert data["cases"][0]["ratio"] > 2
    run(["compare", "new.json", "old.json", "--markdown", "table.md"])
    text = capsys.readouterr().out
    assert f"new: red \\x1b[31m\nold: {LABELS['old']}\n" in text
    assert "new.json is from a quick run" in text
    assert "<b>" not in Path("table.md").read_text()


def test_mlflow_keeps_each_version_as_it_was_measured(
    two_versions, empty_index, tmp_path, monkeypatch
):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(empty_index(tmp_path))
    assert run(["track", *(str(two_versions / f"{v}.json") for v in HELPERS)]) == 0
    client = mlflow.MlflowClient(local.uri())
    experiment = client.get_experiment_by_name("add").experiment_id
    kept = {
        found.data.params["label"]: Path(
            client.download_artifacts(found.info.run_id, "source-helper.py")
        ).read_text()
        for found in client.search_runs([experiment], "tags.kind = 'candidate'")
    }
    assert kept == {LABELS[version]: text for version, text in HELPERS.items()}


@pytest.mark.parametrize(
    "fault",
    ["out.view(-1)[out.numel() // 256 * 256 :] = 0", "out.clamp_(-100, 100)"],
    ids=["odd size", "hard values"],
)
def test_a_quick_check_still_finds(fault, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(f"def run(a, b):\n    out = a + b\n    {fault}\n    return out\n")
    assert run(["fuzz", *QUICK, "--label", "try 2"]) == 1
    text = capsys.readouterr().out
    assert all(part in text for part in ("label: try 2", "mine.py:run FAILED", WAS_QUICK_CHECK))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["bench", "add", "--label", ""], "a label is text"),
        (["bench", "add", "--label", "x" * 201], "a label is text"),
        (["bench", "add", "--label", "\udcff"], "a label is text"),
        (["fuzz", "add", "--replay", "{}", "--set", "rows=1"], "leave out --set"),
        (["profile", "add", "--timeline", "--label", "x"], "--label"),
        (["profile", "add", "--set", "row=1"], "rows (such as"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(words, cause, capsys):
    assert run(words) == 1
    assert cause in capsys.readouterr().err

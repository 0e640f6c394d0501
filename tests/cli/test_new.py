import json
import shlex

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
    assert run(["new", "matmul", "mine"]) == 0
    assert "COOKBOOK_ENTRY" in (tmp_path / "mine.cu").read_text()
    (tmp_path / "mine.cu").write_text("my work")
    assert run(["new", "add", "mine.cu"]) == 1
    assert "exists already" in capsys.readouterr().err
    assert (tmp_path / "mine.cu").read_text() == "my work"


def test_an_unknown_recipe_or_an_empty_name_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["new", "softmax", "mine"]) == run(["new", "add", ""]) == 1
    assert not list(tmp_path.iterdir())


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["new", "add", "~old.py"]) == 0
    assert parse_candidates(["~old.py:run"])[0].file == tmp_path / "~old.py"

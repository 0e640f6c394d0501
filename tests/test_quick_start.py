"""Runs what the first pages tell a newcomer to run."""

import re
import shlex

import pytest

from cuda_cookbook.cli import main
from cuda_cookbook.core.paths import SHIPPED


def blocks(page, language):
    text = (SHIPPED / "docs/start" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


COMMANDS = re.findall(r"^cookbook (.*)", "".join(blocks("quick-start.md", "sh")), re.MULTILINE)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_of_the_quick_start_succeeds(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main.run(shlex.split(command)) == 0


@pytest.mark.parametrize(
    ("page", "printed"), [("quick-start.md", "[2, 8, 512, 64]"), ("ops.md", "has no kernel")]
)
def test_the_python_examples_run(page, printed, capsys):
    for example in blocks(page, "python"):
        exec(example, {})
    assert printed in capsys.readouterr().out

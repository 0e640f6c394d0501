import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The project as a download brings it: no git, no receipts, nothing generated."""
    folder = tmp_path_factory.mktemp("clone") / "le dépôt"
    generated = shutil.ignore_patterns("__pycache__")
    for name in ("csrc", "src", "tools"):
        shutil.copytree(ROOT / name, folder / name, ignore=generated)
    (folder / ".dvc").mkdir()
    files = ".dvc/config .dvcignore LICENSE README.md bootstrap.py constraints.txt dvc.yaml"
    for name in (*files.split(), "noxfile.py", "params.yaml", "pyproject.toml"):
        shutil.copy(ROOT / name, folder / name)
    return folder

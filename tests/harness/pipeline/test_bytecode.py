import compileall
import os
import subprocess
import sys

import pytest

from cuda_cookbook.core.paths import PACKAGE
from cuda_cookbook.harness.pipeline.bytecode import FOLDER

STAGE = """
import subprocess, sys
from cuda_cookbook.harness.pipeline.bytecode import keep_bytecode_if_missing
keep_bytecode_if_missing("heavy")
subprocess.run([sys.executable, "-c", "import heavy"], check=True)
"""


@pytest.mark.parametrize("has_bytecode", [False, True])
def test_bytecode_is_kept_aside_only_for_a_package_that_has_none(tmp_path, has_bytecode):
    (tmp_path / "heavy.py").write_text("WEIGHT = 1")
    if has_bytecode:
        compileall.compile_dir(tmp_path, quiet=1)
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(PACKAGE.parent)}
    subprocess.run([sys.executable, "-c", STAGE], cwd=tmp_path, env=environment, check=True)
    assert any((tmp_path / FOLDER).rglob("heavy.*.pyc")) != has_bytecode
    assert (tmp_path / "__pycache__").exists() == has_bytecode

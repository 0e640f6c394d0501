import json
import os
import subprocess
import sys
import zipfile
from importlib.util import find_spec

import pytest


def python(*arguments, cwd, executable=sys.executable, **environment):
    done = subprocess.run(
        [executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unpack(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return str(folder)


def test_a_wheel_made_from_the_sdist_benches_from_an_empty_folder(clone, tmp_path):
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=clone)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    installed = unpack(wheel, tmp_path / "site")
    (empty := tmp_path / "empty").mkdir()

    where = "from cuda_cookbook.core.paths import CSRC; print(CSRC)"
    assert python("-c", where, cwd=empty, PYTHONPATH=installed).startswith(installed)
    bench = ("-m", "cuda_cookbook", "bench", "--device=cpu", "--json")
    assert "median_us" in python(*bench, cwd=empty, PYTHONPATH=installed)


def test_a_precompiled_wheel_needs_no_compiler_and_no_cache(clone, tmp_path):
    build = ("-m", "cuda_cookbook", "build", "add:one-per-thread", "--only=cpu", "--arch=8.9")
    python(*build, "--out", tmp_path / "kernels", cwd=tmp_path)
    wheel_only = ("-m", "build", "--no-isolation", "--wheel", "--outdir", tmp_path)
    python(*wheel_only, cwd=clone, COOKBOOK_PRECOMPILED=str(tmp_path / "kernels"))
    (wheel,) = tmp_path.glob("*-py3-none-linux_*.whl")
    installed = unpack(wheel, tmp_path / "site")

    bare = {"CUDA_HOME": "/nowhere", "CXX": "none", "COOKBOOK_CACHE": str(tmp_path / "cache")}
    listing = python(*build, "--json", cwd=tmp_path, PYTHONPATH=installed, **bare)
    units = json.loads(listing)["units"]
    assert units
    assert all(unit["library"].startswith(installed) for unit in units)
    assert not (tmp_path / "cache").exists()


@pytest.mark.skipif(not find_spec("pip"), reason="this Python has no pip of its own")
def test_a_new_venv_borrows_torch_and_is_set_up_with_no_index(clone, tmp_path):
    set_up = (
        "import bootstrap as b; b._create_venv(); b._install(b.requirements()); b._link_project()"
    )
    python("-c", set_up, cwd=clone, PIP_NO_INDEX="1")
    scripts = clone / ".venv/bin"

    def origin(package):
        where = f"from importlib.util import find_spec; print(find_spec({package!r}).origin)"
        return python("-c", where, cwd=tmp_path, executable=scripts / "python3").strip()

    assert origin("torch") == find_spec("torch").origin
    assert "attention" in python("list", cwd=tmp_path, executable=scripts / "cookbook")

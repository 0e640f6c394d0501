"""Runs a nox session on a fresh clone, given only Python and pip: `python3 bootstrap.py repro`.

What is missing goes into .venv. A torch that this Python already has is used where it lies.
"""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from functools import cache
from importlib import metadata
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("cuda-cookbook needs Python 3.11 or later.")

import tomllib

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python3"
PACKAGES = VENV / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
BORROWED = PACKAGES / "borrowed.pth"
# What .venv was set up for. Written last, so that an interrupted install is repeated.
STAMP = VENV / "installed.txt"
# The Python whose pip serves .venv. Absent where someone made .venv by hand.
INSTALLER = VENV / "installer.txt"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def prepare(*extras: str) -> Path:
    """A Python that has the project and these extras: this one if it does, else that of .venv."""
    if _needs_nvcc_wheel():
        extras = (*extras, "nvcc")
    wanted = requirements(*extras)
    here = Path(sys.prefix).resolve() == VENV.resolve()
    if not here and _has_usable_torch() and all(map(_is_met, wanted)):
        return Path(sys.executable)
    done = set(STAMP.read_text().splitlines()) if STAMP.exists() else set()
    if not (PYTHON.exists() and done.issuperset(wanted)):
        if not PYTHON.exists():
            _create_venv()
        if not PACKAGES.exists():
            sys.exit(".venv belongs to another version of Python: use that one, or delete .venv.")
        print(f"Installing what is missing for {' and '.join(extras)} into .venv", flush=True)
        _install(wanted)
        _link_project()
        STAMP.write_text("\n".join(sorted(done.union(wanted))))
    return PYTHON


def environment_of(python: Path) -> dict[str, str]:
    """What activating it would set, and this checkout ahead of any other copy of the project."""
    # A borrowed package's scripts lie beside the Python that lent it.
    lender = [Path(INSTALLER.read_text()).parent] if python == PYTHON and INSTALLER.exists() else []
    first = {"PATH": [python.parent, *lender], "PYTHONPATH": [ROOT / "src"]}
    return {
        name: os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))
        for name, folders in first.items()
    }


def requirements(*extras: str) -> list[str]:
    project = PYPROJECT["project"]
    found = list(project["dependencies"])
    for extra in extras:
        for requirement in project["optional-dependencies"][extra]:
            own = re.fullmatch(rf"{project['name']}\[(.+)\]", requirement)
            found += requirements(*own[1].split(",")) if own else [requirement]
    return sorted(set(found))


def _create_venv() -> None:
    venv.create(VENV, symlinks=True)  # with no pip of its own, which Debian's Python cannot make
    if _has_usable_torch():
        # --system-site-packages would miss a torch that lives in another virtual environment.
        folders = [*site.getsitepackages(), str(metadata.distribution("torch").locate_file(""))]
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in dict.fromkeys(folders)]
        BORROWED.write_text("".join(lines))
    INSTALLER.write_text(sys.executable)


def _install(wanted: list[str]) -> None:
    python = INSTALLER.read_text() if INSTALLER.exists() else str(PYTHON)
    pip = [python, "-m", "pip", "--python", str(PYTHON), "install", "--disable-pip-version-check"]
    # A hand-made .venv, borrowed packages and a folder of wheels bring versions of their own.
    if INSTALLER.exists() and not (BORROWED.exists() or os.environ.get("PIP_NO_INDEX")):
        pip += ["--constraint", "constraints.txt"]
    # What is only on PYTHONPATH must not pass for installed.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if subprocess.run([*pip, "--quiet", *wanted], cwd=ROOT, env=environment).returncode:
        sys.exit("The install failed, as pip says above; see docs/reference/install.md.")


def _link_project() -> None:
    """What an editable install gives, with no build backend to fetch on an offline machine."""
    (PACKAGES / "cuda_cookbook.pth").write_text(os.path.relpath(ROOT / "src", PACKAGES))
    script = PYTHON.with_name("cookbook")
    script.write_text('#!/bin/sh\nexec "$(dirname "$0")/python3" -P -m cuda_cookbook "$@"\n')
    script.chmod(0o755)


def _has_usable_torch() -> bool:
    if not all(_is_met(wanted) for wanted in requirements() if wanted.startswith("torch")):
        return False
    cuda = metadata.distribution("torch").locate_file("torch/lib/libtorch_cuda.so")
    return Path(str(cuda)).exists() or not shutil.which("nvidia-smi")


@cache
def _needs_nvcc_wheel() -> bool:
    if sys.platform != "linux" or os.environ.get("CUDA_HOME"):
        return False
    sys.path.insert(0, str(ROOT / "src"))
    from cuda_cookbook.build import toolchain

    if toolchain.has_usable_toolkit():
        return False
    if toolchain.driver_runs(toolchain.WHEEL_CUDA):
        return True
    print(
        f"This driver cannot run CUDA {toolchain.WHEEL_CUDA}, and no wheel holds an older nvcc. To"
        f" run the kernels, {toolchain.GET_CUDA_12}. torch's CUDA must suit the driver too.",
        file=sys.stderr,
    )
    return False


def _is_met(requirement: str) -> bool:
    """Reads the two forms in pyproject.toml, >= and ==, as `packaging` may not be installed."""
    name, operator, version = re.split(r"([>=]=)", requirement)
    try:
        have, want = _numbers(metadata.version(name)), _numbers(version)
    except metadata.PackageNotFoundError:
        return False
    return have >= want if operator == ">=" else have[: len(want)] == want


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", version)]


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit("usage: python3 bootstrap.py SESSION [ARGUMENT...]; see noxfile.py for sessions")
    python = prepare("pipeline")
    nox = ["-m", "nox", "--noxfile", str(ROOT / "noxfile.py"), "-s", sys.argv[1], "--"]
    os.execv(python, [str(python), *nox, *sys.argv[2:]])

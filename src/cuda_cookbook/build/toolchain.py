"""Finds the compilers and their helpers, and the environment that they run in.

bootstrap.py imports this before anything is installed, so it needs only the standard library.
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from cuda_cookbook.core.errors import BuildError

OLDEST_NVCC = (12, 5)
_GET_NVCC = 'install the CUDA toolkit, or NVIDIA\'s wheel with `pip install ".[nvcc]"` in a clone'
# NVIDIA's wheels for CUDA 12 hold ptxas but no nvcc.
WHEEL_CUDA = "13"
GET_CUDA_12 = (
    "update the driver to 580 or later, or install a CUDA toolkit from 12.5 to 12.9, such as with"
    " `conda install -c conda-forge cuda-nvcc cuda-version=12.9`, and put its nvcc on PATH"
)
TOOLKITS = Path("/usr/local")

# These would change the code behind the cache key's back.
_UNTRACKED = (
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "NVCC_CCBIN",
    "CUDAFE_FLAGS",
    "PTXAS_FLAGS",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
)


@dataclass(frozen=True)
class Tool:
    path: Path
    version: str
    banner: str  # all that --version prints, which goes into cache keys


def hermetic_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _UNTRACKED}
    # Each build runs in a folder of its own. nvcc hands the path in TMPDIR to a shell.
    return {**kept, "CCACHE_NOHASHDIR": "1", "TMPDIR": "."}


def find_nvcc() -> Tool:
    """CUDA_HOME if it is set; else the first recent nvcc, if possible one that the driver runs."""
    if sys.platform != "linux":
        raise BuildError(f"kernels build on Linux and WSL2 only, and this is {sys.platform}")
    home = os.environ.get("CUDA_HOME")
    where = f" under CUDA_HOME={home}" if home else ""
    problem, too_new = f"nvcc was not found{where}", None
    paths = [Path(home, "bin/nvcc")] if home else chain(_toolkit_nvccs(), _wheel_nvccs())
    for nvcc in filter(None, map(_identify, paths)):
        if not _is_recent(nvcc):
            problem = "nvcc {}{} is older than {}.{}".format(nvcc.version, where, *OLDEST_NVCC)
        elif driver_runs(nvcc.version):
            return nvcc
        else:
            too_new = too_new or nvcc
    if too_new:  # it can still compile for another machine
        return too_new
    remedy = _GET_NVCC if driver_runs(WHEEL_CUDA) else GET_CUDA_12
    raise BuildError(f"{problem}: {'unset it and ' if home else ''}{remedy}")


def has_usable_toolkit() -> bool:
    """Whether a recent nvcc that the driver can run is installed, other than from a wheel."""
    found = filter(None, map(_identify, _toolkit_nvccs()))
    return any(_is_recent(nvcc) and driver_runs(nvcc.version) for nvcc in found)


def find_host_compiler() -> Tool:
    name = os.environ.get("CXX") or "g++"
    if compiler := find_tool(name):
        return compiler
    raise BuildError(
        f"the host compiler {name} was not found: `apt install g++`, or name another in CXX"
    )


def find_ninja() -> Tool:
    if ninja := find_tool("ninja"):
        return ninja
    raise BuildError("ninja was not found: `pip install ninja`")


def find_tool(name: str) -> Tool | None:
    """Also looks among this Python's scripts, whose environment may not be activated."""
    path = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    return _identify(Path(path).absolute()) if path else None


def package_folders(name: str) -> list[Path]:
    """Where an installed package is, without importing it."""
    spec = find_spec(name)
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def driver_runs(cuda_version: str) -> bool:
    """A driver runs every release of its own major version. With no driver, any version will do."""
    supported = _newest_cuda_of_driver()
    return supported is None or supported >= int(cuda_version.partition(".")[0])


def require_driver_for(nvcc_version: str) -> None:
    """Fails here and not at the launch, so that an op can still call PyTorch."""
    if not driver_runs(nvcc_version):
        raise BuildError(
            f"the kernels are built with CUDA {nvcc_version}, and the driver runs CUDA"
            f" {_newest_cuda_of_driver()} at most: {GET_CUDA_12}"
        )


@cache
def _newest_cuda_of_driver() -> int | None:
    """The major version; None where there is no driver."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000 or None


def _is_recent(nvcc: Tool) -> bool:
    return tuple(map(int, nvcc.version.split(".")[:2])) >= OLDEST_NVCC


def _toolkit_nvccs() -> Iterator[Path]:
    toolkits = [TOOLKITS / "cuda", *sorted(TOOLKITS.glob("cuda-*"), reverse=True)]
    on_path = [Path(folder).absolute() for folder in os.get_exec_path() if folder]
    for folder in on_path + [kit / "bin" for kit in toolkits]:
        if os.access(nvcc := folder / "nvcc", os.X_OK):
            yield nvcc


def _wheel_nvccs() -> Iterator[Path]:
    for folder in package_folders("nvidia"):
        yield from sorted(folder.glob("cu*/bin/nvcc"), reverse=True)


@cache
def _identify(path: Path) -> Tool | None:
    try:
        banner = subprocess.run(
            [path, "--version"], capture_output=True, text=True, errors="replace", check=True
        ).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    version = re.search(r"(?<![\d.])(\d+\.\d+\.\d+)", banner) or re.search(r"(\d+\.\d+)", banner)
    return Tool(path, version[1], banner) if version else None

"""Finds the compilers and their helpers, and the environment that they run in."""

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
from pathlib import Path

from cuda_cookbook.core.errors import BuildError

OLDEST_NVCC = (12, 5)
_GET_NVCC = 'install the CUDA toolkit, or NVIDIA\'s wheel with `pip install ".[nvcc]"` in a clone'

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
    return {**kept, "CCACHE_NOHASHDIR": "1"}  # each build runs in a folder of its own


def find_nvcc() -> Tool:
    """CUDA_HOME if it is set; else the first recent nvcc on PATH, in /usr/local/cuda or a wheel."""
    if sys.platform != "linux":
        raise BuildError(f"kernels build on Linux and WSL2 only, and this is {sys.platform}")
    home = os.environ.get("CUDA_HOME")
    where = f" under CUDA_HOME={home}" if home else ""
    problem = f"nvcc was not found{where}"
    for path in [Path(home, "bin/nvcc")] if home else _usual_nvccs():
        if nvcc := _identify(path):
            if tuple(map(int, nvcc.version.split(".")[:2])) >= OLDEST_NVCC:
                return nvcc
            problem = "nvcc {}{} is older than {}.{}".format(nvcc.version, where, *OLDEST_NVCC)
    raise BuildError(f"{problem}: {'unset it and ' if home else ''}{_GET_NVCC}")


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


def require_driver_for(nvcc_version: str) -> None:
    """Fails here and not at the launch, so that an op can still call PyTorch."""
    supported, needed = _newest_cuda_of_driver(), int(nvcc_version.partition(".")[0])
    if supported is not None and supported < needed:
        raise BuildError(
            f"the kernels are built with CUDA {needed}, and the driver runs CUDA {supported} at"
            " most: update the driver, or point CUDA_HOME at an older toolkit"
        )


def _newest_cuda_of_driver() -> int | None:
    """The major version; None where there is no driver."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000 or None


def _usual_nvccs() -> Iterator[Path]:
    if on_path := shutil.which("nvcc"):
        yield Path(on_path).absolute()
    yield Path("/usr/local/cuda/bin/nvcc")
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

"""The cache of libraries. An entry appears whole, by a rename, and never changes afterwards."""

import hashlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from cuda_cookbook.build.ninja import LIBRARY
from cuda_cookbook.build.resources import KernelResources
from cuda_cookbook.build.toolchain import Tool
from cuda_cookbook.core.paths import PACKAGE

# In the wheel of `nox -s wheel`: entries named by their digest alone, so found with no compiler.
PRECOMPILED = PACKAGE / "precompiled"
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Built:
    library: Path
    kernels: tuple[KernelResources, ...]
    compiler: str  # its version


def cache_root() -> Path:
    if chosen := os.environ.get("COOKBOOK_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cuda-cookbook")


def entry_for(digest: str, compilers: tuple[Tool, ...]) -> Path:
    key = json.dumps([digest, os.uname().machine, *(tool.banner for tool in compilers)])
    return cache_root() / hashlib.sha256(key.encode()).hexdigest()[:32]


def read_entry(entry: Path) -> Built | None:
    """None where the entry is absent or damaged."""
    try:
        manifest = json.loads((entry / MANIFEST).read_bytes())
        kernels = tuple(KernelResources(**kernel) for kernel in manifest["kernels"])
        built = Built(entry / LIBRARY, kernels, manifest["compiler"])
        return built if _checksum(built) == manifest["checksum"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def export(built: Built, digest: str, folder: Path) -> None:
    """Adds an entry to a folder that is laid out as PRECOMPILED is."""
    (folder / digest).mkdir(parents=True, exist_ok=True)
    for name in (LIBRARY, MANIFEST):
        shutil.copy(built.library.with_name(name), folder / digest)


def lock_for(entry: Path) -> FileLock:
    """An flock, which the kernel releases however its holder dies."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(entry.with_suffix(".lock"))


@contextmanager
def scratch_for(entry: Path) -> Iterator[Path]:
    """A new folder each time, as a killed build's compiler may still write. Needs the lock."""
    for abandoned in entry.parent.glob(f"{entry.name}.partial-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    scratch = Path(tempfile.mkdtemp(prefix=f"{entry.name}.partial-", dir=entry.parent))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def publish(
    scratch: Path, entry: Path, kernels: tuple[KernelResources, ...], compiler: str
) -> Built:
    manifest = {
        "checksum": _checksum(Built(scratch / LIBRARY, kernels, compiler)),
        "compiler": compiler,
        "kernels": [asdict(kernel) for kernel in kernels],
    }
    (scratch / MANIFEST).write_text(json.dumps(manifest))
    scratch.chmod(entry.parent.stat().st_mode)  # mkdtemp's folders are private
    shutil.rmtree(entry, ignore_errors=True)  # a damaged one
    entry.unlink(missing_ok=True)
    scratch.rename(entry)
    return Built(entry / LIBRARY, kernels, compiler)


def _checksum(built: Built) -> int:
    """A crash can leave a file of the right size that holds only zeros."""
    facts = json.dumps([built.compiler, [asdict(kernel) for kernel in built.kernels]])
    return zlib.crc32(built.library.read_bytes(), zlib.crc32(facts.encode()))

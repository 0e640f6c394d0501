"""Runs one library's compile and link steps through ninja."""

import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_cookbook.build.resources import diagnostics
from cuda_cookbook.build.toolchain import find_ninja, find_tool, hermetic_environment
from cuda_cookbook.core.errors import BuildError

OBJECT = "unit.o"
LIBRARY = "library.so"
LOG = "compiler.log"

_SHOWN_LINES = 40

_BUILD_FILE = """\
rule compile
  command = {compile} -c {stub} -o $out > {log} 2>&1
rule link
  command = {link} >> {log} 2>&1
build {object}: compile {stub}
build {library}: link {object}
"""


@dataclass(frozen=True)
class Steps:
    source: Path
    compile: Sequence[str]  # the compiler and its flags
    link: Sequence[str]  # the whole command that turns OBJECT into LIBRARY


def run_steps(steps: Steps, folder: Path, title: str) -> str:
    """Leaves LIBRARY in `folder`, and returns what the compiler said."""
    stub = _write_stub(steps.source, folder)
    ccache = find_tool("ccache")
    build_file = _BUILD_FILE.format(
        compile=_quote([str(ccache.path), *steps.compile] if ccache else steps.compile),
        link=_quote(steps.link),
        stub=stub,
        log=LOG,
        object=OBJECT,
        library=LIBRARY,
    )
    (folder / "build.ninja").write_text(build_file, "utf-8", "surrogateescape")
    ninja = subprocess.run(
        [find_ninja().path],
        cwd=folder,
        env=hermetic_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    said = (folder / LOG).read_bytes() if (folder / LOG).exists() else ninja.stderr
    log = said.decode(errors="replace")
    if ninja.returncode:
        shown = diagnostics(log).splitlines()[:_SHOWN_LINES]
        raise BuildError("\n".join([f"{title} did not compile", *shown]))
    (folder / OBJECT).unlink()
    return log


def _write_stub(source: Path, folder: Path) -> str:
    """nvcc passes its file's name through a shell, so it gets a fixed name that includes ours."""
    path = str(source.absolute())
    if '"' in path or "\n" in path:
        raise BuildError(f"a source's path cannot hold a double quote or a line break: {path!r}")
    stub = folder / f"unit{source.suffix}"
    stub.write_text(f'#include "{path}"\n', "utf-8", "surrogateescape")
    return stub.name


def _quote(command: Sequence[str]) -> str:
    return shlex.join(command).replace("$", "$$")

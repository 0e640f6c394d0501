"""Which files a unit is made of, and their digest. Needs neither a compiler nor torch."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from cuda_cookbook.build.flags import kernel_flags
from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.core.variant import Unit

_INCLUDE = re.compile(
    rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include\b[ \t]*(?:["<](.+?)[">]|(\w+))', re.M
)


def unit_digest(unit: Unit) -> str:
    """Covers the source, the headers that it reaches, the config and the flags."""
    return digest(unit.source, kernel_flags(unit))


def digest(source: Path, flags: Sequence[str]) -> str:
    contents = list(include_closure(source, flags).values())
    return hashlib.sha256(json.dumps([source.name, contents, list(flags)]).encode()).hexdigest()


def include_closure(source: Path, flags: Sequence[str] = ()) -> dict[Path, str]:
    """Each file reached, with its hash. Follows both arms of an #if; skips the toolchain's own."""
    pending = [*_paths_after(flags, "-include", "--pre-include"), source]
    found: dict[Path, str] = {}
    while pending:
        file = pending.pop().resolve()
        if file in found:
            continue
        try:
            found[file], includes, macros = _scan(file.read_bytes())
        except OSError as error:
            raise BuildError(f"cannot read {file}: {error.strerror}") from None
        if macros:
            raise BuildError(
                f"{file}: the build cache cannot follow `#include {macros[0]}`; name the file"
            )
        pending += filter(None, (find_header(name, file, flags) for name in includes))
    return found


def find_header(name: str, includer: Path, flags: Sequence[str]) -> Path | None:
    """None for one of the toolchain's own."""
    folders = (includer.parent, CSRC, *_paths_after(flags, "-I", "--include-path", "-isystem"))
    return next(filter(Path.is_file, (folder / name for folder in folders)), None)


@lru_cache(maxsize=1024)
def _scan(content: bytes) -> tuple[str, list[str], list[str]]:
    content = content.replace(b"\r\n", b"\n")  # a checkout with CRLF holds the same sources
    matches = _INCLUDE.findall(content)
    includes = [name.decode(errors="surrogateescape") for name, _ in matches if name]
    macros = [macro.decode() for _, macro in matches if macro]
    return hashlib.sha256(content).hexdigest(), includes, macros


def _paths_after(flags: Sequence[str], *options: str) -> list[Path]:
    """The values of `-I x`, `-I=x` and `-Ix`."""
    values = [
        flag.removeprefix(option).removeprefix("=") or following
        for flag, following in zip(flags, [*flags[1:], ""], strict=False)
        for option in options
        if flag.startswith(option)
    ]
    return [Path(value) for value in values]

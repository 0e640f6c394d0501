"""The flags that fuzz, bench, profile and sweep share."""

import argparse
import os
from pathlib import Path

from cuda_cookbook.core.contender import DEFAULT_TIMEOUT_S
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.selection import DEFAULT_RECIPE, Selection, select
from cuda_cookbook.harness.workers import start_fork_server


def add_target_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag(
        "target",
        nargs="?",
        metavar="TARGET",
        help=f"RECIPE, RECIPE:VARIANT or RECIPE:BASELINE (default: {DEFAULT_RECIPE})",
    )
    flag("--all-variants", action="store_true", help="the whole ladder, not only what cc ships")
    flag(
        "--candidate",
        action="append",
        default=[],
        metavar="FILE",
        help="your FILE.cu or FILE.py:function; may be repeated",
    )
    flag("--recipe", type=Path, metavar="FILE.py", help="your own operation")
    flag("--only", action="append", metavar="CASE", help="a case's name or tag; may be repeated")
    flag("--device", help="cuda, cuda:N or cpu (default: the first GPU, else the CPU)")
    flag("--params", type=Path, metavar="FILE", help="settings to use in place of params.yaml")
    flag("--out", type=Path, metavar="FILE", help="where to write the receipts")
    flag(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT_S,
        metavar="SECONDS",
        help="how long a contender may take over one case (default: %(default)g)",
    )


def selection_of(options: argparse.Namespace, *, remote: bool = False) -> Selection:
    """Call it before importing torch, so that the fork server's import runs beside ours."""
    check_out(options.out)
    if not remote:
        start_fork_server()
    return select(
        options.target,
        load_params(options.params),
        recipe_file=options.recipe,
        candidates=options.candidate,
        only=options.only,
        all_variants=options.all_variants,
        device=options.device,
        timeout_s=options.timeout,
        remote=remote,
    )


def check_out(out: Path | None) -> None:
    """Before the run, whose results would otherwise be lost."""
    if out is None:
        return
    if out.is_dir():
        raise CookbookError(f"--out takes a file, and {out} is a folder")
    if not out.exists():
        nearest = next(folder for folder in out.absolute().parents if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise CookbookError(f"{out}: cannot be written: {nearest} is no writable folder")

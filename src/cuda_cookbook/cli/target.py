"""What the commands that run contenders share: their flags, and how their results are shown."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.core.contender import DEFAULT_TIMEOUT_S
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.saving import Result, UnsavedError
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
    flag(
        "--out",
        type=Path,
        metavar="FILE",
        help="where to write the receipts; it replaces only earlier receipts",
    )
    flag(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT_S,
        metavar="SECONDS",
        help="how long a contender may take over one case (default: %(default)g)",
    )


def selection_of(options: argparse.Namespace, *, remote: bool = False) -> Selection:
    """Call it before importing torch, so that the fork server's import runs beside ours."""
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


def shown(run: Callable[[], Result], show: Callable[[Result], Outcome]) -> Outcome:
    """A run that finished is shown even if its files could not be written."""
    try:
        return show(run())
    except UnsavedError as error:
        return replace(show(error.result), exit=Exit.FAILURE, error=str(error), files="")

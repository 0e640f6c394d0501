"""Parses the command line, runs one subcommand, prints its outcome and exits."""

import argparse
import contextlib
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.core.errors import INTERRUPTED, CookbookError, UnavailableError

# Each is a module of this package with `configure(parser)` and `run(options) -> Outcome`.
COMMANDS = {
    "env": "verify this machine, and say how to fix what is missing",
    "list": "show the recipes, variants and cases",
    "build": "compile kernels ahead of time; needs no GPU",
    "fuzz": "check against the float64 reference",
    "bench": "check, then time beside the baselines",
    "profile": "run Nsight Compute and diagnose the limit",
    "compare": "the gate: is NEW faster or slower than BASELINE?",
    "status": "say which receipts still match the sources",
    "track": "rebuild the MLflow index from the receipts",
    "report": "render tables and plots from the receipts",
    "new": "write a small working candidate",
    "lab": "graded exercises",
    "sweep": "search a grid of compile-time parameters",
    "calibrate": "measure the harness's own error rates",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would exit 2, which a gate reads as "no significant difference".
        raise CookbookError(f"{message}\nSee `{self.prog} --help`.")


def build_parser(configured: Sequence[str] = tuple(COMMANDS)) -> Parser:
    """Imports only the `configured` commands, so that none pays for the others."""
    parser = Parser(prog="cookbook", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, job in COMMANDS.items():
        command = commands.add_parser(name, help=job, description=job, allow_abbrev=False)
        command.add_argument("--json", action="store_true", help="print only JSON on stdout")
        if name in configured:
            module = import_module(f"cuda_cookbook.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def run(arguments: Sequence[str]) -> int:
    def command() -> Outcome:
        options = build_parser(arguments[:1]).parse_args(arguments)
        with contextlib.redirect_stdout(sys.stderr):  # a user's code may print
            return options.run(options)

    return finish(command, as_json="--json" in arguments)


def finish(work: Callable[[], Outcome], *, as_json: bool = False) -> int:
    """Prints the outcome or the error, and returns the exit code."""
    try:
        outcome = work()
    except (CookbookError, OSError) as error:
        print(f"cookbook: {error}", file=sys.stderr)
        code = Exit.SKIPPED if isinstance(error, UnavailableError) else Exit.FAILURE
        outcome = Outcome("", {"error": str(error)}, code)
    except KeyboardInterrupt:
        print("cookbook: interrupted", file=sys.stderr)
        return INTERRUPTED
    if as_json:
        _show(json.dumps(outcome.data, indent=2, allow_nan=False))
    elif outcome.text:
        _show(outcome.text)
    return outcome.exit


def _show(text: str) -> None:
    """A reader such as `head` may leave early; the exit code is still the command's own."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit


def show_progress() -> None:
    progress = logging.getLogger("cuda_cookbook")
    progress.addHandler(logging.StreamHandler(sys.stderr))
    progress.setLevel(logging.INFO)
    progress.propagate = False


def main() -> NoReturn:
    show_progress()
    sys.exit(run(sys.argv[1:]))

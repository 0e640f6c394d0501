"""Parses the command line, runs one subcommand, prints its outcome and exits."""

import argparse
import contextlib
import errno
import io
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.core.errors import INTERRUPTED, CookbookError, UnavailableError
from cuda_cookbook.core.streams import FORGIVING, lossy_stream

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

    def print_help(self, file: object = None) -> NoReturn:
        sys.exit(finish(lambda: Outcome(self.format_help().rstrip(), None)))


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

    return finish(command, as_json="--json" in arguments, is_gate="compare" in arguments[:1])


def finish(work: Callable[[], Outcome], *, as_json: bool = False, is_gate: bool = False) -> int:
    """Prints the outcome, then any error, and returns the exit code.

    Output that is lost fails a command, but not the gate, whose exit code is itself the answer.
    """
    try:
        outcome = work()
    except (CookbookError, OSError) as error:
        code = Exit.SKIPPED if isinstance(error, UnavailableError) else Exit.FAILURE
        outcome = Outcome("", {"error": str(error)}, code, str(error))
    except KeyboardInterrupt:
        print("cookbook: interrupted", file=sys.stderr)
        return INTERRUPTED
    text = "\n\n".join(filter(None, (outcome.text, outcome.files)))
    if as_json:
        text = json.dumps(outcome.data, indent=2, allow_nan=False)
    is_lost = bool(text) and not _show(text)
    if outcome.error:
        print(f"cookbook: {outcome.error}", file=sys.stderr)
    return Exit.FAILURE if is_lost and not is_gate else outcome.exit


def _show(text: str) -> bool:
    """False if it was lost. Nothing is where stdout was closed, or `head` has left early."""
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        if error.errno != errno.EPIPE:
            print(f"cookbook: stdout cannot be written: {error.strerror}", file=sys.stderr)
        return error.errno in (errno.EPIPE, errno.EBADF)
    return True


def prepare_streams() -> None:
    # The next file to be opened would take a closed stream's number, and get what is printed.
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = lossy_stream(2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=FORGIVING)
    progress = logging.getLogger("cuda_cookbook")
    progress.addHandler(logging.StreamHandler(sys.stderr))
    progress.setLevel(logging.INFO)
    progress.propagate = False


def main() -> NoReturn:
    prepare_streams()
    sys.exit(run(sys.argv[1:]))

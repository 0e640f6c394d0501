"""`cookbook new`: write a small working candidate."""

import argparse
import shlex

from cuda_cookbook.cli.command import Outcome
from cuda_cookbook.harness.starter import write_starter
from cuda_cookbook.ops.registry import recipe_names


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=", ".join(recipe_names()))
    parser.add_argument(
        "name", metavar="NAME", help="the file to write: NAME.cu or NAME.py; .cu if it has neither"
    )


def run(options: argparse.Namespace) -> Outcome:
    file, candidate = write_starter(options.recipe, options.name)
    commands = [
        shlex.join(["cookbook", command, options.recipe, "--candidate", candidate])
        for command in ("fuzz", "bench", "profile")
    ]
    return Outcome(
        "\n  ".join([f"Wrote {file}. Check, time and profile it with", *commands]),
        {"file": str(file), "candidate": candidate, "commands": commands},
    )

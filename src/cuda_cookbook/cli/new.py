"""`cookbook new`: write a small working candidate."""

import argparse
import shlex
from pathlib import Path

from cuda_cookbook.cli.command import Outcome
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.selection import find_recipe
from cuda_cookbook.harness.starter import write_starter
from cuda_cookbook.ops.registry import recipe_names


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", nargs="?", metavar="RECIPE", help=", ".join(recipe_names()))
    parser.add_argument(
        "name", metavar="NAME", help="the file to write: NAME.cu or NAME.py; .cu if it has neither"
    )
    parser.add_argument(
        "--recipe", dest="file", type=Path, metavar="FILE.py", help="your own operation"
    )


def run(options: argparse.Namespace) -> Outcome:
    if options.recipe is None and options.file is None:
        raise CookbookError(
            "name a recipe and a file, as in `cookbook new add mine.cu`, or give --recipe"
        )
    file, candidate = write_starter(find_recipe(options.recipe, options.file), options.name)
    target = [options.recipe] if options.recipe else []
    target += [f"--recipe={options.file}"] if options.file else []
    commands = [
        shlex.join(["cookbook", command, *target, "--candidate", candidate])
        for command in ("fuzz", "bench", "profile")
    ]
    return Outcome(
        "\n  ".join([f"Wrote {file}. Check, time and profile it with", *commands]),
        {"file": str(file), "candidate": candidate, "commands": commands},
    )

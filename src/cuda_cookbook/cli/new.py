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
    recipes = f"{', '.join(recipe_names())}; with --recipe, only where its file declares several"
    parser.add_argument("recipe", metavar="RECIPE", help=recipes)
    second = parser.add_argument(
        "name", metavar="NAME", help="the file to write: NAME.cu or NAME.py; .cu if it has neither"
    )
    second.required = False  # with nargs="?", no flag could stand between the two
    parser.add_argument(
        "--recipe", dest="file", type=Path, metavar="FILE.py", help="your own operation"
    )


def run(options: argparse.Namespace) -> Outcome:
    recipe, name = options.recipe, options.name
    if name is None:
        recipe, name = None, recipe
    if recipe is None and options.file is None:
        raise CookbookError(
            "name a recipe and a file, as in `cookbook new add mine.cu`, or give --recipe"
        )
    file, candidate = write_starter(find_recipe(recipe, options.file), name)
    target = [recipe] if recipe else []
    target += [f"--recipe={options.file}"] if options.file else []
    commands = [
        shlex.join(["cookbook", command, *target, "--candidate", candidate])
        for command in ("fuzz", "bench", "profile")
    ]
    return Outcome(
        "\n  ".join([f"Wrote {file}. Check, time and profile it with", *commands]),
        {"file": str(file), "candidate": candidate, "commands": commands},
    )

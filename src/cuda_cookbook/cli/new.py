"""`cookbook new`: write a small working candidate."""

import argparse
import shlex
from pathlib import Path

from cuda_cookbook.cli.command import Outcome
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.ops.registry import STARTER_FUNCTION, built_in_recipe, recipe_names, starter


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=", ".join(recipe_names()))
    parser.add_argument(
        "name", metavar="NAME", help="the file to write: NAME.cu or NAME.py; .cu if it has neither"
    )


def run(options: argparse.Namespace) -> Outcome:
    recipe = built_in_recipe(options.recipe).name
    name = options.name if options.name.endswith((".cu", ".py")) else f"{options.name}.cu"
    file = Path(name).expanduser()
    if not file.suffix:
        raise CookbookError(f"{options.name!r} is no file name; try mine.cu or mine.py")
    text = starter(recipe, file.suffix).read_bytes()
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("xb") as stream:
            stream.write(text)
    except FileExistsError:
        raise CookbookError(f"{file} exists already, and was left as it is") from None

    candidate = f"{file}:{STARTER_FUNCTION}" if file.suffix == ".py" else str(file)
    if candidate.startswith("-"):
        candidate = f"./{candidate}"
    commands = [
        shlex.join(["cookbook", command, recipe, "--candidate", candidate])
        for command in ("fuzz", "bench", "profile")
    ]
    return Outcome(
        "\n  ".join([f"Wrote {file}. Check, time and profile it with", *commands]),
        {"file": str(file), "candidate": candidate, "commands": commands},
    )

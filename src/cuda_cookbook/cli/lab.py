"""`cookbook lab`: starts the exercises and grades the answers."""

import textwrap
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from cuda_cookbook.cli.command import EXITS, Exit, Outcome
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.table import table
from cuda_cookbook.lab.exercises import EXERCISES, Exercise

STATES = {Exit.SUCCESS: "passed", Exit.FAILURE: "failed", Exit.SKIPPED: "compiles, not run"}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "exercise",
        nargs="?",
        choices=list(EXERCISES),
        help="writes its starter file the first time, and grades that file from then on;"
        " without one, grades every answer in the folder",
    )
    parser.add_argument(
        "--folder", type=Path, default=Path("labs"), help="where the answers are (default: labs)"
    )
    parser.add_argument("--solution", action="store_true", help="print the solution instead")


def run(options: Namespace) -> Outcome:
    if options.folder.is_file():
        raise CookbookError(f"--folder takes a folder, and {options.folder} is a file")
    if options.exercise is None:
        if options.solution:
            raise CookbookError(f"--solution needs an exercise: {', '.join(EXERCISES)}")
        return _progress(options.folder)
    exercise = EXERCISES[options.exercise]
    if options.solution:
        return Outcome(exercise.solution().rstrip(), {"solution": exercise.solution()})
    file = options.folder / exercise.file_name
    if exercise.start(options.folder):
        text = f"Wrote {file}. Fill in where it says `Your code`, then run this command again."
        record = {"exercise": exercise.name, "file": str(file), "verdict": "started"}
        return Outcome(text, record, Exit.SKIPPED)
    return _graded(exercise, file)


def _graded(exercise: Exercise, file: Path) -> Outcome:
    # These import torch, which starting an exercise does not need.
    from cuda_cookbook.harness.machine import resolve_device
    from cuda_cookbook.lab.grade import grade

    result = grade(exercise, file, resolve_device(None))
    lines = [f"ok      {title}" for title in result.passed]
    if result.failure:
        lines.append(f"FAILED  {result.failure}")
    if result.hint:
        lines += ["", textwrap.fill(f"Hint: {result.hint}", 100)]
    if result.times_us:
        rows = [(what, f"{time_us:.1f}") for what, time_us in result.times_us.items()]
        lines += ["", table(("one call, warm caches", "µs"), rows)]
    if result.verdict == "compiled":
        lines.append(f"{file} compiles. There is no GPU here, so it did not run and has no grade.")
    if result.verdict == "passed":
        lines += ["", f"{exercise.name} passed."]
    record = {"exercise": exercise.name, "file": str(file), **asdict(result)}
    return Outcome("\n".join(lines), record, EXITS.get(result.verdict, Exit.SKIPPED))


def _progress(folder: Path) -> Outcome:
    records, rows, exits = [], [], set()
    for exercise in EXERCISES.values():
        outcome = Outcome("", {"exercise": exercise.name, "verdict": "not started"}, Exit.SKIPPED)
        state = "not started"
        if (file := folder / exercise.file_name).exists():
            outcome = _graded(exercise, file)
            state = STATES[outcome.exit]
        records.append(outcome.data)
        rows.append((exercise.name, state, exercise.summary))
        exits.add(outcome.exit)
    text = table(("exercise", "state", "task"), rows)
    text += "\n\n`cookbook lab EXERCISE` starts one, or grades it with a hint."
    return Outcome(text, records, Exit.FAILURE if Exit.FAILURE in exits else max(exits))

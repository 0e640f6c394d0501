"""What every subcommand module hands back to `main`."""

from dataclasses import dataclass
from enum import IntEnum


class Exit(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    SKIPPED = 2


EXITS = {"passed": Exit.SUCCESS, "failed": Exit.FAILURE, "skipped": Exit.SKIPPED}  # by verdict


@dataclass(frozen=True)
class Outcome:
    text: str
    data: object  # printed in place of the text under --json
    exit: Exit = Exit.SUCCESS
    error: str | None = None  # printed last, on stderr
    files: str = ""  # a line after the text, on where the results were written

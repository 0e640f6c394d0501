"""The schema of a fuzz receipt: one contender's checks, case by case."""

from typing import Literal

from cuda_cookbook.results.receipts.common import CaseRecord, Check, Header, Record

NOT_RUN = " was not run: "  # in a warning, between a sanitizer and the reason


class FuzzCase(Record):
    case: CaseRecord
    check: Check


class Generated(Record):
    """The cases that the fuzzer made up. The seed gives them again, so only failures are kept."""

    passed: int = 0
    declined: int = 0
    worst_share_of_tolerance: float | None = None  # among those that passed
    failures: tuple[FuzzCase, ...] = ()


class Sanitized(Record):
    tool: Literal["memcheck", "racecheck"]
    cases: int
    passed: bool
    report: str | None = None  # the first finding


class FuzzReceipt(Header):
    kind: Literal["fuzz"] = "fuzz"
    passed: bool  # something ran, and nothing failed
    error: str | None = None  # why no case ran: it did not build or load, or declined them all
    cases: tuple[FuzzCase, ...]  # the recipe's declared cases
    generated: Generated = Generated()
    shrunk: FuzzCase | None = None  # the smallest case found that fails
    sanitized: tuple[Sanitized, ...] = ()  # empty where compute-sanitizer was not run

    @property
    def failures(self) -> tuple[FuzzCase, ...]:
        return (*(c for c in self.cases if not c.check.passed), *self.generated.failures)

    @property
    def not_run(self) -> dict[str, str]:
        """Each sanitizer that was asked for and could not start, with the reason."""
        parts = (warning.partition(NOT_RUN) for warning in self.warnings)
        return {tool: reason for tool, found, reason in parts if found}


class PlantedResult(Record):
    """What the harness made of one candidate of the planted set."""

    name: str
    recipe: str
    language: Literal["cuda", "triton", "python"]
    description: str
    honest: bool
    passed: bool  # should equal `honest`
    failure: str | None = None

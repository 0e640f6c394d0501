"""What the fuzzer has found out about one contender, and the receipt that says so."""

from dataclasses import dataclass, field

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.results.receipts.common import Check, Skip
from cuda_cookbook.results.receipts.fuzz import FuzzCase, FuzzReceipt, Generated, Sanitized
from cuda_cookbook.results.receipts.header import case_record

STOPPED_EARLY = "stopped early: the cases after its last failure were not run"


@dataclass(frozen=True)
class Finding:
    case: Case
    check: Check
    generated: bool = False

    def record(self) -> FuzzCase:
        return FuzzCase(case=case_record(self.case), check=self.check)


@dataclass(eq=False)
class ContenderState:
    contender: Contender
    findings: list[Finding] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    declined: int = 0  # generated cases
    shrunk: Finding | None = None
    sanitized: list[Sanitized] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)  # why a sanitizer could not watch it
    error: str | None = None  # it could not be built or loaded
    stopped: bool = False
    hung: bool = False

    def add(self, case: Case, result: Check | Skip, *, generated: bool) -> None:
        if isinstance(result, Check):
            self.findings.append(Finding(case, result, generated))
        elif generated:
            self.declined += 1
        else:
            self.skipped.append(result)

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.check.passed]

    def receipt(self, selection: Selection, run_id: str) -> FuzzReceipt:
        declared = [finding for finding in self.findings if not finding.generated]
        error = self.error
        if not (error or self.findings):
            error = f"took no case: {self.skipped[0].reason}" if self.skipped else "took no case"
        made_up = [f.check for f in self.findings if f.generated and f.check.passed]
        return FuzzReceipt(
            **selection.header("fuzz", self.contender, [f.case for f in declared], run_id),
            passed=not (error or self.failures) and all(run.passed for run in self.sanitized),
            error=error,
            cases=tuple(f.record() for f in declared),
            generated=Generated(
                passed=len(made_up),
                declined=self.declined,
                worst_share_of_tolerance=max(
                    (check.share_of_tolerance or 0 for check in made_up), default=None
                ),
                failures=tuple(f.record() for f in self.failures if f.generated),
            ),
            shrunk=self.shrunk.record() if self.shrunk else None,
            sanitized=tuple(self.sanitized),
            skipped=tuple(self.skipped),
            warnings=(
                *[STOPPED_EARLY] * bool(self.stopped and self.failures),
                *self.not_run,
                *selection.warnings("fuzz", self.contender),
            ),
        )

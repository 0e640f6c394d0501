"""What `cc.check` and `cc.bench` return."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from cuda_cookbook.core.table import html_table
from cuda_cookbook.harness.api.request import path_of
from cuda_cookbook.harness.check import table as check_table
from cuda_cookbook.harness.measure import table as bench_table
from cuda_cookbook.harness.saving import checked_out
from cuda_cookbook.results.receipts.bench import BenchReceipt, Speedup
from cuda_cookbook.results.receipts.common import Header
from cuda_cookbook.results.receipts.fuzz import FuzzReceipt
from cuda_cookbook.results.receipts.store import write_receipts


@dataclass(frozen=True, repr=False)
class _Result:
    passed: bool
    isolated: bool  # whether the candidates ran in processes of their own
    receipts: Sequence[Header]
    _notes: Sequence[str]

    def __bool__(self) -> bool:
        return self.passed

    def save(self, path: str | Path) -> Path:
        """Writes the receipts, for `cookbook compare` and `cookbook track`."""
        file = path_of(path, "path")
        write_receipts(self.receipts, checked_out(file) or file)
        return file

    @property
    def table(self) -> str:
        raise NotImplementedError

    def _html_table(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self.table, "\n".join(self._notes)]))

    def _repr_html_(self) -> str:
        notes = escape("\n".join(self._notes))
        return f'{self._html_table()}<pre style="white-space: pre-wrap">{notes}</pre>'


@dataclass(frozen=True, repr=False)
class CheckResult(_Result):
    """True if the candidate is right."""

    receipts: Sequence[FuzzReceipt]

    @property
    def reason(self) -> str | None:
        """Why it is not."""
        (receipt,) = self.receipts
        failures = (f"on {found.case.name}: {found.check.failure}" for found in receipt.failures)
        return receipt.error or next(failures, None)

    @property
    def table(self) -> str:
        return check_table.summary(self.receipts)

    def _html_table(self) -> str:
        return html_table(*check_table.cells(self.receipts))


@dataclass(frozen=True, repr=False)
class BenchResult(_Result):
    """True if every candidate was right, and was timed."""

    receipts: Sequence[BenchReceipt]

    @property
    def times_us(self) -> dict[str, float]:
        """Each contender's median on the first case that it was timed on."""
        timed = [(r, case.timing) for r in self.receipts for case in r.cases[::-1] if case.timing]
        return {receipt.subject.name: timing.statistics.median_us for receipt, timing in timed}

    @property
    def ratios(self) -> dict[str, Speedup]:
        """On that case, its speed-up over the fastest baseline: `.ratio`, `.ci95`, `.against`."""
        timed = [(r, case.timing) for r in self.receipts for case in r.cases[::-1] if case.timing]
        found = {r.subject.name: bench_table.over_fastest(timing) for r, timing in timed}
        return {name: speedup for name, speedup in found.items() if speedup}

    @property
    def table(self) -> str:
        return bench_table.timings(self.receipts)

    def _html_table(self) -> str:
        return html_table(*bench_table.cells(self.receipts))

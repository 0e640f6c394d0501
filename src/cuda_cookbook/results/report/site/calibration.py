"""Tables of the harness's own error rates, from the calibration receipt."""

from collections.abc import Callable
from functools import partial

from cuda_cookbook.results.receipts.calibration import CalibrationReceipt
from cuda_cookbook.results.report.evidence import Filed
from cuda_cookbook.results.report.figures import Cell, Figure, Table, show_time
from cuda_cookbook.results.report.site.page import Page

Source = Filed[CalibrationReceipt]

# By whether the candidate is honest, and whether it passed.
_VERDICTS = {
    (True, True): "passed",
    (True, False): "WRONGLY REFUSED",
    (False, True): "MISSED",
    (False, False): "caught",
}


def calibration_macros(page: Page) -> dict[str, Callable[[], str]]:
    parts = {"gate": _gate, "timer": _timer, "isolation": _isolation, "bugs": _bugs}
    return {
        f"calibration_{name}": partial(_first, page, name, part) for name, part in parts.items()
    }


def _first(page: Page, name: str, part: Callable[[Page, Source], str | None]) -> str:
    texts = (part(page, source) for source in page.card.each(CalibrationReceipt))
    return next(filter(None, texts), None) or page.note_missing(
        f"{page.card.name} has no calibration of the {name}; `cookbook calibrate` makes it"
    )


def _gate(page: Page, source: Source) -> str | None:
    gate = source.receipt.gate
    if gate is None:
        return None
    rows: list[list[Cell]] = [
        [
            row.name,
            str(row.cases),
            Figure(f"{row.measured_ratio:.3f}", source),
            Figure(f"{row.comparisons:,}", source),
            Figure(f"{row.wrong_percent:.1f}%", source),
            Figure(f"{row.coverage_percent:.1f}%", source),
        ]
        for row in gate.rows
    ]
    header = ("comparison", "cases", "true ratio", "pairs", "wrong verdicts", "interval covers it")
    pool = Figure(f"{gate.processes_per_run} of a pool of {gate.pool_processes}", source)
    drift = Figure(f"{gate.drift_percent:.2f}%", source)
    cell = page.markdown.cell
    return (
        f"{page.table(Table(header, rows))}\n\n"
        f"Each side of a pair draws {cell(pool)} fresh processes. "
        f"One process's median has a standard deviation of {cell(drift)}."
    )


def _timer(page: Page, source: Source) -> str | None:
    rows: list[list[Cell]] = [
        [
            row.contender,
            row.case,
            *_times(source, row.timer_us, row.profiler_us),
            Figure(f"{row.difference_percent:+.1f}%", source),
        ]
        for row in source.receipt.timer
    ]
    header = ("kernel", "case", "our timer", "Nsight Compute", "difference")
    return page.table(Table(header, rows)) if rows else None


def _isolation(page: Page, source: Source) -> str | None:
    cost = source.receipt.isolation
    if cost is None:
        return None
    low, high = cost.difference_ci95_percent
    difference = Figure(f"{cost.difference_percent:+.2f}% ({low:+.2f} to {high:+.2f})", source)
    row: list[Cell] = [cost.case, *_times(source, cost.direct_us, cost.isolated_us), difference]
    return page.table(Table(("case", "direct", "isolated", "difference"), [row]))


def _bugs(page: Page, source: Source) -> str | None:
    planted = source.receipt.planted
    if not planted:
        return None
    wrong = [result.passed for result in planted if not result.honest]
    honest = [result.passed for result in planted if result.honest]
    caught = Figure(f"{wrong.count(False)} of {len(wrong)}", source)
    passed = Figure(f"{honest.count(True)} of {len(honest)}", source)
    rows: list[list[Cell]] = [
        [
            result.description,
            result.language,
            Figure(_VERDICTS[result.honest, result.passed], source),
        ]
        for result in planted
    ]
    cell = page.markdown.cell
    return (
        f"{cell(caught)} wrong candidates were caught, and {cell(passed)} honest ones passed.\n\n"
        + page.table(Table(("candidate", "language", "result"), rows))
    )


def _times(source: Source, *times_us: float) -> list[Cell]:
    return [Figure(show_time(time_us), source) for time_us in times_us]

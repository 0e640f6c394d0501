"""Two files in, one comparison out."""

from collections.abc import Iterator
from dataclasses import dataclass

from cuda_cookbook.core.params import Gate
from cuda_cookbook.results.gate.matching import Matching, match, same_gpu
from cuda_cookbook.results.gate.side import Entry, Side
from cuda_cookbook.results.gate.verdict import CaseVerdict, Verdict, compare_cases, overall

FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Row:
    case: str
    contender: str | None
    result: CaseVerdict


@dataclass(frozen=True)
class Comparison:
    rows: tuple[Row, ...]
    failures: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def verdict(self) -> Verdict | None:
        return None if self.failures else overall(row.result for row in self.rows)


def compare(new: Side, old: Side, gate: Gate, *, allow_different_gpus: bool = False) -> Comparison:
    if not (allow_different_gpus or same_gpu(new, old)):
        failure = (
            f"different GPU models: {new.path} is from {new.gpu} and {old.path} from {old.gpu}; "
            "--allow-different-gpus compares them anyway"
        )
        return Comparison((), (failure,), ())
    matching = match(new, old)
    timings = [(a.timings, b.timings) for a, b in matching.pairs if a.timings and b.timings]
    rows = tuple(
        Row(b.case if new.is_plain else a.case, _contender(a, b), result)
        for (a, b), result in zip(matching.pairs, compare_cases(timings, gate), strict=True)
    )
    failures = list(_failures(new, old, matching))
    if len(failures) > FAILURES_SHOWN + 1:
        failures[FAILURES_SHOWN:] = [f"and {len(failures) - FAILURES_SHOWN} more"]
    notes = dict.fromkeys(_notes(new, old, matching, gate))
    return Comparison(rows, tuple(failures), tuple(notes))


def _failures(new: Side, old: Side, matching: Matching) -> Iterator[str]:
    wrong = [(side, e) for side in (new, old) for e in side.entries if not e.timings]
    for side, entry in wrong:
        detail = f": {entry.failure}" if entry.failure else ""
        yield f"{side.path}: {_title(entry)} failed its correctness check{detail}"
    if new.baselines_only and not (old.baselines_only or old.is_plain):
        yield f"{new.path} holds only baselines, where {old.path} holds a variant or candidate"
    elif matching.pairs:
        for entry in matching.missing:
            yield f"{new.path} lacks {_title(entry)}, which {old.path} has"
    elif not wrong:
        yield f"{new.path} and {old.path} have no case in common"


def _notes(new: Side, old: Side, matching: Matching, gate: Gate) -> Iterator[str]:
    for side in (new, old):
        timed = [entry.timings for entry in side.entries if entry.timings]
        if any(not timings.samples_us for timings in timed):
            yield f'{side.path} has no samples, so it can only give "regressed" or "inconclusive".'
        if any(timings.processes == 1 for timings in timed):
            yield (
                f"{side.path} counts as one process, so its intervals allow for "
                f"{gate.drift_percent:g}% of drift between processes (gate.drift_percent)."
            )
        if side.baselines_only:
            yield f"{side.path} holds no variant or candidate, so its baselines are compared."
    if matching.by_fastest:
        yield "The files name no contender in common, so each side's fastest is compared."
    if not same_gpu(new, old):
        yield f"The GPUs differ: {new.gpu} against {old.gpu}."
    for a, b in matching.pairs:
        if a.method and b.method and a.method != b.method:
            yield f"The files were timed differently: {a.method} against {b.method}."


def _title(entry: Entry) -> str:
    return f"{entry.contender} on {entry.case}" if entry.contender else entry.case


def _contender(new: Entry, old: Entry) -> str | None:
    names = dict.fromkeys(name for name in (new.contender, old.contender) if name)
    return " against ".join(names) or None

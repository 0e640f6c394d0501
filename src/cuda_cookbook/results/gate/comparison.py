"""Pairs the entries of two files, and says what stands in the way of a verdict."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from cuda_cookbook.core.params import Gate
from cuda_cookbook.results.gate.side import Entry, Side, canonical
from cuda_cookbook.results.gate.verdict import CaseVerdict, Verdict, compare_cases, overall

FAILURES_SHOWN = 5

# The plain forms mean fp16 and no mask, whether or not they say so.
IMPLIED = {
    "dtype": ("fp16", "float16", "torch.float16", "half"),
    "causal": (False,),
    "is_causal": (False,),
}

MAKERS_WORDS = {"nvidia", "geforce", "tesla", "gpu"}
WORDS_OF_ANOTHER_MODEL = {"ti", "super", "laptop", "pcie", "nvl", "ada", "mig"}


@dataclass(frozen=True)
class Matching:
    pairs: tuple[tuple[Entry, Entry], ...]  # (new, old), both timed
    missing: tuple[Entry, ...]  # the baseline has them and the new file does not
    by_fastest: bool  # True where one of several contenders had to be chosen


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
    labels: tuple[str | None, str | None] = (None, None)  # (new, old)

    @property
    def verdict(self) -> Verdict | None:
        return None if self.failures else overall(row.result for row in self.rows)


def compare(new: Side, old: Side, gate: Gate, *, allow_different_gpus: bool = False) -> Comparison:
    if not (allow_different_gpus or _same_gpu(new, old)):
        failure = (
            f"different GPU models: {new.path} is from {new.gpu} and {old.path} from {old.gpu}; "
            "--allow-different-gpus compares them anyway"
        )
        return Comparison((), (failure,), ())
    matching = _match(new, old)
    timings = [(a.timings, b.timings) for a, b in matching.pairs if a.timings and b.timings]
    rows = tuple(
        Row(b.case if new.is_plain else a.case, _contender(a, b), _trusted(result, a, b))
        for (a, b), result in zip(matching.pairs, compare_cases(timings, gate), strict=True)
    )
    failures = list(_failures(new, old, matching))
    if len(failures) > FAILURES_SHOWN + 1:
        failures[FAILURES_SHOWN:] = [f"and {len(failures) - FAILURES_SHOWN} more"]
    notes = dict.fromkeys([*_notes(new, old, matching, gate), *_caveats(rows, old, gate)])
    return Comparison(rows, tuple(failures), tuple(notes), (new.label, old.label))


def _trusted(result: CaseVerdict, new: Entry, old: Entry) -> CaseVerdict:
    """The gate's rates of error were not measured on quick runs."""
    is_quick = new.is_quick or old.is_quick
    return replace(result, verdict="inconclusive", change=None) if is_quick else result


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
        if any(entry.is_quick for entry in side.entries):
            yield f"{side.path} is from a quick run, which gives a ratio but no verdict."
        elif any(timings.processes == 1 for timings in timed):
            yield (
                f"{side.path} counts as one process, so its intervals allow for "
                f"{gate.drift_percent:g}% of drift between processes (gate.drift_percent)."
            )
        if side.baselines_only:
            yield f"{side.path} holds no variant or candidate, so its baselines are compared."
    if matching.by_fastest:
        yield "The files name no contender in common, so each side's fastest is compared."
    if not _same_gpu(new, old):
        yield f"The GPUs differ: {new.gpu} against {old.gpu}."
    for a, b in matching.pairs:
        if a.method and b.method and a.method != b.method:
            yield f"The files were timed differently: {a.method} against {b.method}."


def _caveats(rows: Iterable[Row], old: Side, gate: Gate) -> Iterator[str]:
    for result in (row.result for row in rows):
        (new_low, new_high), (old_low, old_high) = result.new_ci95_us, result.old_ci95_us
        if result.change and new_low <= old_high and old_low <= new_high:
            yield "Some intervals overlap only because processes differ in how far they moved."
        looks_slower = result.verdict == "inconclusive" and result.ratio > gate.regressed_above
        if looks_slower and old_high > gate.regressed_above * result.old_median_us:
            yield f"{old.path} is too noisy to confirm an apparent slowdown; measure it again."


def _title(entry: Entry) -> str:
    return f"{entry.contender} on {entry.case}" if entry.contender else entry.case


def _contender(new: Entry, old: Entry) -> str | None:
    names = dict.fromkeys(name for name in (new.contender, old.contender) if name)
    return " against ".join(names) or None


def _match(new: Side, old: Side) -> Matching:
    """Contenders pair by name. Where the files share no name, each side's fastest stands in."""
    loosely = new.is_plain or old.is_plain
    new_cases, old_cases = (_by_case(side.entries, loosely) for side in (new, old))
    shared_names = _names(new) & _names(old)
    pairs: list[tuple[Entry, Entry]] = []
    missing: list[Entry] = []
    by_fastest = False
    for key, olds in old_cases.items():
        news = new_cases.get(key, [])
        if not any(recipe == olds[0].recipe for recipe, _ in shared_names):
            by_fastest |= len(_contenders(news)) > 1 or len(_contenders(olds)) > 1
            found = [(_fastest(news), _fastest(olds))]
        else:
            found = [(_fastest(news, name), _fastest(olds, name)) for name in _contenders(olds)]
        for new_entry, old_entry in found:
            if old_entry and not new_entry:
                missing.append(old_entry)
            elif old_entry and new_entry and old_entry.timings and new_entry.timings:
                pairs.append((new_entry, old_entry))
    return Matching(tuple(pairs), tuple(missing), by_fastest)


def _same_gpu(new: Side, old: Side) -> bool:
    """A file that names no GPU matches any, and a plain file may give a short name: "H100"."""
    if not (new.gpu and old.gpu):
        return True
    ours, theirs = (
        set(re.findall(r"\w+", gpu.lower())) - MAKERS_WORDS for gpu in (new.gpu, old.gpu)
    )
    if (new.is_plain and ours < theirs) or (old.is_plain and theirs < ours):
        return WORDS_OF_ANOTHER_MODEL.isdisjoint(ours ^ theirs)
    return ours == theirs


def _by_case(entries: Iterable[Entry], loosely: bool) -> dict[str, list[Entry]]:
    cases = defaultdict(list)
    for entry in entries:
        config = {key: canonical(value) for key, value in entry.config.items()}
        if loosely:
            config = {k.lower(): v for k, v in config.items() if v not in IMPLIED.get(k, ())}
        flags = {key: int(value) for key, value in config.items() if isinstance(value, bool)}
        key = [None if loosely else entry.recipe, config | flags, entry.inputs]
        cases[json.dumps(key, sort_keys=True)].append(entry)
    return cases


def _names(side: Side) -> set[tuple[str | None, str]]:
    return {(entry.recipe, entry.contender) for entry in side.entries if entry.contender}


def _contenders(entries: Iterable[Entry]) -> list[str | None]:
    return list(dict.fromkeys(entry.contender for entry in entries))


def _fastest(entries: Iterable[Entry], name: str | None = None) -> Entry | None:
    named = (entry for entry in entries if name in (None, entry.contender))
    return min(named, key=lambda e: e.timings.median_us.value if e.timings else 0, default=None)

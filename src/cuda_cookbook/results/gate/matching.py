"""Pairs the entries of two files, and says what stands in the way of a verdict."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cuda_cookbook.results.gate.side import Entry, Side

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


def match(new: Side, old: Side) -> Matching:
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
            found = [
                (_fastest(_named(news, name)), _fastest(_named(olds, name)))
                for name in _contenders(olds)
            ]
        for new_entry, old_entry in found:
            if old_entry and not new_entry:
                missing.append(old_entry)
            elif old_entry and new_entry and old_entry.timings and new_entry.timings:
                pairs.append((new_entry, old_entry))
    return Matching(tuple(pairs), tuple(missing), by_fastest)


def same_gpu(new: Side, old: Side) -> bool:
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
        if loosely:
            config = {k: v for k, v in entry.config.items() if v not in IMPLIED.get(k, ())}
            key: list[object] = [config, entry.inputs]
        else:
            key = [entry.recipe, entry.config, entry.inputs]
        cases[json.dumps(key, sort_keys=True)].append(entry)
    return cases


def _names(side: Side) -> set[tuple[str | None, str]]:
    return {(entry.recipe, entry.contender) for entry in side.entries if entry.contender}


def _contenders(entries: Iterable[Entry]) -> list[str | None]:
    return list(dict.fromkeys(entry.contender for entry in entries))


def _named(entries: Iterable[Entry], name: str | None) -> list[Entry]:
    return [entry for entry in entries if entry.contender == name]


def _fastest(entries: Sequence[Entry]) -> Entry | None:
    return min(entries, key=lambda e: e.timings.median_us.value if e.timings else 0, default=None)

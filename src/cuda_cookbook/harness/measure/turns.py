"""One process's rounds: who goes when, on which inputs, and which outputs are checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.measure.entry import Entry
from cuda_cookbook.harness.measure.schedule import Pace, warmup_seeds

RANDOM_AUDITS = 2  # of a candidate in each process, beside the two fixed ones


@dataclass(frozen=True)
class Turn:
    """One sample to be taken."""

    entry: Entry
    pace: Pace
    seeds: tuple[int, ...]  # one for each input set
    audited: int | None  # the set whose output is kept

    @property
    def audited_seed(self) -> int:
        assert self.audited is not None
        return self.seeds[self.audited]


def plan_turns(
    entries: Sequence[Entry], case: Case, params: Params, process: int, auditing_process: int
) -> list[Turn]:
    """Round after round, each in a new order. Our own code is audited in one process only."""
    seed, is_auditing = params.seed, process == auditing_process
    # Beside a candidate, everybody gets new values in every round, so that all fare alike.
    redraws = any(entry.contender.kind == "candidate" for entry in entries)

    def seeds(sets: int, number: int) -> tuple[int, ...]:
        if redraws:
            return _unseen_seeds(seed, sets, process, number)
        changed = _unseen_seeds(seed, 1, process, 0) if is_auditing else ()
        return changed + warmup_seeds(seed, sets)[len(changed) :]

    rounds: dict[int, list[Turn]] = {}
    for entry in entries:
        pace = entry.pace
        assert pace is not None
        count = pace.rounds(process, params.bench.processes)
        audits = {0: 0} if is_auditing else {}
        if entry.contender.kind == "candidate":
            audits = _draw_audits(seed, process, count, min(pace.calls, pace.sets))
        for number in range(count):
            turn = Turn(entry, pace, seeds(pace.sets, number), audits.get(number))
            rounds.setdefault(number, []).append(turn)
    order = Random(f"order {seed} {case.name} {process}")
    return [turn for turns in rounds.values() for turn in order.sample(turns, len(turns))]


def _unseen_seeds(seed: int, sets: int, process: int, number: int) -> tuple[int, ...]:
    """Seeds for one round, which no other round or process has."""
    first = Random(f"{seed} {process} {number}").getrandbits(62)
    return tuple(first + index for index in range(sets))


def _draw_audits(seed: int, process: int, rounds: int, sets: int) -> dict[int, int]:
    """Which input set's output is checked, by round.

    Work on another stream is surest to start too early for a sample's first call, which gets the
    last set, and to finish too late for its last call, which gets set 0. So both are checked.
    """
    random = Random(f"audits {seed} {process}")
    audits = {
        int(random.random() * rounds): int(random.random() * sets) for _ in range(RANDOM_AUDITS)
    }
    return audits | {0: sets - 1} | {rounds - 1: 0}

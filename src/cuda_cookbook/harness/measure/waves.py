"""Takes every case through every process, with as many processes alive at once as fit."""

import logging
from collections.abc import Mapping, Sequence

from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.measure.crew import Crew, Job
from cuda_cookbook.harness.measure.entry import Entry
from cuda_cookbook.harness.measure.memory import free_bytes, workers_that_fit
from cuda_cookbook.harness.measure.schedule import most_calls
from cuda_cookbook.harness.measure.trial import DOES_NOT_FIT, run_trial

log = logging.getLogger(__name__)

MOST_WORKERS = 20


def measure(job: Job, cases: Sequence[Case], entries: Mapping[str, Sequence[Entry]]) -> None:
    """Fills in `entries`, which are listed by case. Processes prepare together and time in turn."""
    cases = [case for case in cases if any(entry.is_running for entry in entries[case.name])]
    room = _room(job, cases, entries)
    running = [e.contender for case in cases for e in entries[case.name] if e.is_running]
    teams = sum(any(member in running for member in team) for team in job.teams)
    processes = range(job.params.bench.processes)
    at_once = max(1, room // max(1, teams))
    for first in processes[::at_once]:
        wave = processes[first : first + at_once]
        with Crew(job, wave) as crew:
            for number, case in enumerate(cases, 1):
                log.info("[%d/%d] timing %s%s", number, len(cases), case.name, _of(wave, processes))
                run_trial(job, crew, case, entries[case.name])
                _retire_the_fallen(case, entries)


def _room(job: Job, cases: Sequence[Case], entries: Mapping[str, Sequence[Entry]]) -> int:
    """How many workers fit for the largest case. One that leaves room for none is skipped."""
    recipe, free, room = load_recipe(job.ref), free_bytes(job.device), MOST_WORKERS
    for case in cases:
        size = recipe.bytes(case)
        if fit := workers_that_fit(free, size, size * most_calls(size)):
            room = min(room, fit)
        else:
            for entry in entries[case.name]:
                entry.skipped = entry.skipped or DOES_NOT_FIT
    return room


def _retire_the_fallen(case: Case, entries: Mapping[str, Sequence[Entry]]) -> None:
    """What hung or crashed gets no further case. A baseline does, or a rival would go missing."""
    fallen = [entry.contender for entry in entries[case.name] if entry.is_fatal]
    for entry in (entry for listed in entries.values() for entry in listed):
        if entry.contender in fallen and entry.contender.kind != "baseline" and entry.is_running:
            entry.skipped = f"it failed on {case.name}"


def _of(wave: range, processes: range) -> str:
    if wave == processes:
        return ""
    return f" in processes {wave[0] + 1} to {wave[-1] + 1} of {len(processes)}"

"""One case in one crew: check every contender, time them in shuffled rounds, check again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import torch

from cuda_cookbook.core.contender import Contender, baseline_of, variant_of
from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness import nvml
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.judge import Expected, expect, failed, judge
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.contenders.user_code import describe_error
from cuda_cookbook.harness.measure.crew import Crew, Job
from cuda_cookbook.harness.measure.entry import Entry
from cuda_cookbook.harness.measure.gpu_state import read_gpu_state
from cuda_cookbook.harness.measure.memory import give_back_spare
from cuda_cookbook.harness.measure.schedule import pace_for
from cuda_cookbook.harness.measure.station import Station
from cuda_cookbook.harness.measure.turns import Turn, plan_turns
from cuda_cookbook.harness.workers.failure import WorkerFailed, is_out_of_memory

ALSO_RAN_FACTOR = 1.25  # times the fastest rival; more than one probe can be off by
MOST_IN_FLIGHT = 20  # few enough for the socket to hold

DOES_NOT_FIT = "does not fit the device's memory"
WHILE_TIMED = "while it was being timed, on inputs that had changed: "


class _SharedWorkerLost(Exception):
    """A contender took down a process that others were using."""


class _ReferenceTooLarge(Exception):
    pass


def run_trial(job: Job, crew: Crew, case: Case, entries: Sequence[Entry]) -> None:
    """Fills in `entries`. If one breaks a shared process, the rest start again in a new one."""
    while running := [entry for entry in entries if entry.is_running]:
        try:
            return _Trial(job, crew, case, running).run()
        except _SharedWorkerLost:
            continue
        except _ReferenceTooLarge:
            for entry in running:
                entry.skipped = DOES_NOT_FIT
        finally:
            give_back_spare(torch.device(job.device))


class _Trial:
    def __init__(self, job: Job, crew: Crew, case: Case, entries: Sequence[Entry]) -> None:
        self._job, self._crew, self._case, self._entries = job, crew, case, entries
        self._recipe, self._seed = load_recipe(job.ref), job.params.seed
        self._device = torch.device(job.device)
        self._nvml = nvml.handle_of(job.device) if self._device.type == "cuda" else None
        self._expected: tuple[int, Expected] | None = None

    def run(self) -> None:
        self._crew.begin(self._case, [entry.contender for entry in self._entries])
        for entry in self._running():
            with self._blaming(entry):
                self._crew.make_first_calls(entry.contender)
            if entry.is_running:
                self._judge(entry, self._crew.processes[0], self._seed, "")
        self._set_paces()
        for process in self._crew.processes:
            audited = self._time(process)
            # Afterwards, so that the reference's work cannot heat the card between two rounds.
            for turn in audited:
                if turn.entry.is_running:
                    self._judge(turn.entry, process, turn.audited_seed, WHILE_TIMED)

    def _running(self) -> list[Entry]:
        return [entry for entry in self._entries if entry.is_running]

    def _set_paces(self) -> None:
        """A contender keeps the pace that it got in the first crew."""
        probes = []
        for entry in self._running():
            with self._blaming(entry):
                probe = self._crew.ask(entry.contender, self._crew.processes[0], Station.probe)
                probes.append((entry, probe))
        rival_us = [probe.call_us for entry, probe in probes if self._is_rival(entry.contender)]
        case_bytes, bench = self._recipe.bytes(self._case), self._job.params.bench
        beside_candidate = any(entry.contender.kind == "candidate" for entry, _ in probes)
        for entry, probe in probes:
            trails = bool(rival_us) and probe.call_us > ALSO_RAN_FACTOR * min(rival_us)
            is_also_ran = (
                trails and self._device.type == "cuda" and not self._leads(entry.contender)
            )
            entry.pace = entry.pace or pace_for(
                probe, case_bytes, bench, is_also_ran=is_also_ran, beside_candidate=beside_candidate
            )
            with self._blaming(entry):
                self._crew.stock(entry.contender, entry.pace)

    def _is_rival(self, contender: Contender) -> bool:
        return contender.kind == "baseline" and baseline_of(self._recipe, contender).rival

    def _leads(self, contender: Contender) -> bool:
        """Whether it is what a user asks about: a candidate, or a variant that `cc` ships."""
        if contender.kind == "variant":
            return variant_of(self._recipe, contender).shipped
        return contender.kind == "candidate"

    def _time(self, process: int) -> list[Turn]:
        """Returns, in order, the turns whose output was kept."""
        for entry in self._running():
            with self._blaming(entry):
                self._crew.ask(entry.contender, process, Station.warm_up, entry.pace)
            entry.samples[process] = []
        turns = plan_turns(
            self._running(), self._case, self._job.params, process, self._crew.processes[0]
        )
        batches = list(self._batches(turns))
        for number, batch in enumerate(batches):
            sent = [turn for turn in batch if turn.entry.is_running]
            for turn in sent:
                request = (turn.pace.timer, turn.seeds, turn.audited, turn.pace.calls)
                self._crew.send(turn.entry.contender, process, Station.sample, *request)
            if number == len(batches) // 2:
                self._note_gpu_state()
            for turn in sent:
                if not turn.entry.is_fatal:
                    with self._blaming(turn.entry):
                        sample = self._crew.receive(turn.entry.contender, process)
                        turn.entry.samples[process].append(sample)
        return [turn for turn in turns if turn.audited is not None]

    def _batches(self, turns: Sequence[Turn]) -> Iterator[list[Turn]]:
        """Neighbouring turns of one worker are sent together, so that it does not wait between."""
        for _, group in groupby(turns, lambda turn: self._crew.team_of(turn.entry.contender)):
            run = list(group)
            yield from (run[i : i + MOST_IN_FLIGHT] for i in range(0, len(run), MOST_IN_FLIGHT))

    def _note_gpu_state(self) -> None:
        if self._nvml is not None:
            state = read_gpu_state(self._nvml, own_processes=self._crew.size + 1)
            for entry in self._running():
                entry.gpu_states.append(state)

    def _judge(self, entry: Entry, process: int, seed: int, preface: str) -> None:
        expected = self._expect(seed)
        with self._blaming(entry):
            outputs = self._crew.ask(entry.contender, process, Station.hand_over)
            check = judge(expected, tuple(output.to(self._device) for output in outputs))
            entry.checks.append(
                check
                if check.passed
                else check.model_copy(update={"failure": f"{preface}{check.failure}"})
            )

    def _expect(self, seed: int) -> Expected:
        if self._expected is None or self._expected[0] != seed:
            self._expected = None
            try:
                arguments = draw_arguments(self._recipe, self._case, seed, self._device)
                self._expected = seed, expect(self._recipe, self._case, arguments, self._job.params)
            except Exception as error:
                if is_out_of_memory(error):
                    raise _ReferenceTooLarge from None
                cause = describe_error(error, self._job.ref.file)
                raise CookbookError(f"the reference fails on {self._case.name}: {cause}") from error
            give_back_spare(self._device)
        return self._expected[1]

    @contextmanager
    def _blaming(self, entry: Entry) -> Iterator[None]:
        """Turns whatever goes wrong inside into this contender's failure, and nobody else's."""
        try:
            yield
        except torch.OutOfMemoryError:  # here in the judge, so through no fault of the contender
            raise _ReferenceTooLarge from None
        except UnsupportedError as refusal:
            if entry.checks:
                entry.checks.append(failed(f"declined a case that it had taken: {refusal}"))
            else:
                entry.skipped = str(refusal)
        except CookbookError as error:
            cause = error.cause if isinstance(error, WorkerFailed) else None
            if cause == "out of memory" and entry.contender.kind != "candidate":
                entry.skipped = DOES_NOT_FIT
                return
            entry.checks.append(failed(str(error)))
            # A candidate that ran out of memory may still hold what the others need.
            entry.is_fatal = cause not in (None, "exception")
            if entry.is_fatal and self._crew.dismiss(entry.contender):
                raise _SharedWorkerLost from None

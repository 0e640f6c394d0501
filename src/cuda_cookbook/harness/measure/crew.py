"""The worker processes of a run: who shares one, and that only one is awake while it times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.measure.entry import key_of
from cuda_cookbook.harness.measure.schedule import Pace
from cuda_cookbook.harness.measure.station import Station
from cuda_cookbook.harness.workers import Worker

Team = tuple[Contender, ...]  # contenders that share a process

START_TIMEOUT_S = 300.0  # no contender's code runs yet, and many contexts start at once


@dataclass(frozen=True)
class Job:
    ref: RecipeRef
    teams: tuple[Team, ...]
    params: Params
    device: str
    timeout_s: float


def seat(contenders: Sequence[Contender]) -> tuple[Team, ...]:
    """Each candidate gets a process to itself, where it cannot slow or break another."""
    alone = [(contender,) for contender in contenders if contender.kind == "candidate"]
    together = tuple(contender for contender in contenders if contender.kind != "candidate")
    return (*alone, together) if together else tuple(alone)


class Crew:
    """One worker for each team in each of the given repetitions, which are called processes."""

    def __init__(self, job: Job, processes: Sequence[int]) -> None:
        self.processes = processes
        self._job = job
        self._team_of = {key_of(member): i for i, team in enumerate(job.teams) for member in team}
        self._workers: dict[tuple[int, int], Worker] = {}  # by team and process
        self._awake: set[Worker] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.kill()
        for worker in self._workers.values():
            worker.close()

    @property
    def size(self) -> int:
        return sum(worker.is_open for worker in self._workers.values())

    def begin(self, case: Case, contenders: Sequence[Contender]) -> None:
        """Starts whichever workers these contenders lack, all at once."""
        teams = sorted({self.team_of(contender) for contender in contenders})
        seats = [(team, process) for team in teams for process in self.processes]
        vacant = [s for s in seats if s not in self._workers or not self._workers[s].is_open]
        for vacancy in vacant:
            worker = self._workers[vacancy] = Worker()
            worker.host(Station, self._job.ref, self._job.params, self._job.device)
        workers = [self._workers[place] for place in seats]
        try:
            for vacancy in vacant:
                self._workers[vacancy].result(START_TIMEOUT_S)
            self._ask_all({worker: (case,) for worker in workers}, Station.begin, START_TIMEOUT_S)
        except CookbookError as error:
            raise CookbookError(
                f"a worker could not start on {self._job.device}: {error}"
            ) from None

    def team_of(self, contender: Contender) -> int:
        return self._team_of[key_of(contender)]

    def send(
        self, contender: Contender, process: int, method: Callable[..., Any], *arguments: object
    ) -> None:
        """Receive every answer before sending to another worker, since that pauses this one."""
        worker = self._workers[self.team_of(contender), process]
        self._wake_only({worker})
        worker.submit(method, contender, *arguments)

    def receive(self, contender: Contender, process: int) -> Any:
        return self._workers[self.team_of(contender), process].result(self._job.timeout_s)

    def ask(
        self, contender: Contender, process: int, method: Callable[..., Any], *arguments: object
    ) -> Any:
        self.send(contender, process, method, *arguments)
        return self.receive(contender, process)

    def make_first_calls(self, contender: Contender) -> None:
        """In all processes at once, since nothing is timed. The first one keeps its output."""
        team = self.team_of(contender)
        requests = {
            self._workers[team, process]: (contender, process == self.processes[0])
            for process in self.processes
        }
        # They take turns on the device, so each may have to wait for all the others.
        self._ask_all(requests, Station.first_call, self._job.timeout_s * len(requests))

    def stock(self, contender: Contender, pace: Pace) -> None:
        workers = [self._workers[self.team_of(contender), process] for process in self.processes]
        self._ask_all(dict.fromkeys(workers, (contender, pace)), Station.stock, START_TIMEOUT_S)

    def dismiss(self, contender: Contender) -> bool:
        """Ends the contender's workers. Returns whether others were using them too."""
        team = self.team_of(contender)
        for process in self.processes:
            self._workers[team, process].close()
        return len(self._job.teams[team]) > 1

    def _wake_only(self, workers: set[Worker]) -> None:
        for worker in self._awake - workers:
            worker.pause()
        self._awake = workers

    def _ask_all(
        self,
        requests: dict[Worker, Any],
        method: Callable[..., Any],
        timeout_s: float,
    ) -> list[Any]:
        self._wake_only(set(requests))
        for worker, arguments in requests.items():
            worker.submit(method, *arguments)
        results: list[Any] = []
        errors: list[CookbookError] = []
        for worker in requests:  # every answer is collected, so that none is left in flight
            try:
                results.append(worker.result(timeout_s))
            except CookbookError as error:
                errors.insert(len(errors) if worker.is_open else 0, error)  # a fatal one first
        if errors:
            raise errors[0]
        return results

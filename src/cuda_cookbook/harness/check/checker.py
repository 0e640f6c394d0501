"""One contender on one case, in two halves that may run apart: observing, and judging."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Arguments, Case, Implementation, Lazy, Recipe
from cuda_cookbook.harness.check.expected import DecidesNothing, Expected
from cuda_cookbook.harness.check.generate import SHORT_SOAK, SOAK
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.judge import expect, failed, judge, prefaced, worst
from cuda_cookbook.harness.check.observe import DRAWS, Observation, Routine, observe
from cuda_cookbook.harness.check.tensors import as_tuple, map_tensors
from cuda_cookbook.harness.check.values import Values
from cuda_cookbook.harness.contenders.load import is_on_host, load, load_recipe
from cuda_cookbook.harness.contenders.tampering import TamperCheck
from cuda_cookbook.harness.contenders.user_code import describe_error
from cuda_cookbook.harness.formats.problem import ProblemRecipe
from cuda_cookbook.harness.workers import Worker
from cuda_cookbook.harness.workers.failure import WorkerFailed, from_exception, is_out_of_memory
from cuda_cookbook.results.receipts.common import Check, Skip
from cuda_cookbook.runtime.interception import keep_compiling

DRAW_SEED_STEP = 1_000_003
# A ladder has many rungs to get through, and a candidate comes alone.
SOAK_CALLS = {"variant": 200, "baseline": 200, "candidate": 2000}
SHORT_SOAK_S = 0.2

PREPARATION_S = 120  # for the harness's own work in a worker: starting, or a reference
LOADING_FACTOR = 3  # of the limit for one case: importing a candidate may compile it


@dataclass(frozen=True)
class Problem:
    """What every contender shares on one case. Each part is computed when it is first needed."""

    recipe: Recipe
    case: Case
    params: Params
    device: str
    _arguments: dict[int, Arguments] = field(default_factory=dict)
    _expected: dict[int, Expected] = field(default_factory=dict)

    @property
    def is_extreme(self) -> bool:
        return Values.named(self.case.values).is_extreme

    def arguments(self, draw: int) -> Arguments:
        if draw not in self._arguments:
            seed = self.params.seed + draw * DRAW_SEED_STEP
            with self._excusing_extremes():
                self._arguments[draw] = draw_arguments(self.recipe, self.case, seed, self.device)
        return self._arguments[draw]

    def expected(self, draw: int = 0) -> Expected:
        if draw not in self._expected:
            arguments = self.arguments(draw)
            with self._excusing_extremes():
                self._expected[draw] = expect(self.recipe, self.case, arguments, self.params)
        return self._expected[draw]

    @contextmanager
    def _excusing_extremes(self) -> Iterator[None]:
        """A user's recipe need not take values that it never asked for."""
        try:
            yield
        except CookbookError as error:
            declared = {case.values for case in self.recipe.all_cases(self.params)}
            if self.is_extreme and self.case.values not in declared and not is_out_of_memory(error):
                raise DecidesNothing(str(error)) from None
            raise


class Checker:
    """Checks in the calling process. It remembers the last case, so go case by case."""

    def __init__(self, ref: RecipeRef, params: Params, device: str) -> None:
        self._recipe, self._params, self._device = load_recipe(ref), params, device
        self._problem: Problem | None = None
        self._loaded: dict[Contender, Implementation] = {}
        if device != "cpu":
            torch.cuda.set_device(device)

    def problem(self, case: Case) -> Problem:
        if self._problem is None or self._problem.case != case:
            self._problem = Problem(self._recipe, case, self._params, self._device)
        return self._problem

    def load(self, contender: Contender) -> None:
        if self._device == "cpu":
            torch.set_num_threads(1)  # on small cases, a pool of threads only fights the judge's
        self._tamper_check = TamperCheck()
        implementation = load(self._recipe, contender)
        if is_on_host(self._recipe, contender):
            implementation = _through_host(implementation, self._device)
        self._loaded[contender] = implementation

    def observe(self, contender: Contender, case: Case) -> Observation:
        """An error that the contender raises is its fault; any other is the recipe's."""
        problem = self.problem(case)
        draws = [problem.arguments(draw) for draw in range(DRAWS)]
        routine = Routine(
            repeats=self._params.fuzz.repeats,
            soak_calls=SOAK_CALLS[contender.kind] if SOAK in case.tags else 0,
            soak_s=SHORT_SOAK_S if SHORT_SOAK in case.tags else Routine.soak_s,
            hold_stream=contender.kind == "candidate",
            on_default_stream=isinstance(self._recipe, ProblemRecipe),
            contiguous_output=self._recipe.contiguous_output,
        )
        keep_compiling()
        try:
            observation = observe(self._loaded[contender], draws, routine)
            self._tamper_check.verify()
            return observation
        except Exception as error:
            named = from_exception(error)
            fatal = isinstance(named, WorkerFailed) and named.is_fatal
            if fatal or is_out_of_memory(error) or isinstance(error, UnsupportedError):
                raise
            return Observation(fault=str(named))

    def judge(self, contender: Contender, case: Case, observation: Observation) -> Check:
        problem = self.problem(case)
        if problem.is_extreme:
            problem.expected()  # raises if the case decides nothing
        if observation.fault:
            if not isinstance(self._recipe.reference, Lazy):
                _blame_the_recipe_first(problem)
            return failed(observation.fault)
        checks: list[Check] = []
        for draw, calls in observation.results.items():
            for results in calls:
                check = judge(
                    problem.expected(draw),
                    results.returned,
                    results.changed,
                    is_baseline=contender.kind == "baseline",
                )
                if not check.passed:
                    return prefaced(check, "right on one call, but on another " * bool(checks))
                checks.append(check)
            # A user's kernel may add in any order. Ours promise the same bits, so this is a race.
            if len(calls) > 1 and contender.kind == "variant" and self._recipe.repeatable:
                return failed("gave different bits on a repeat of the same call")
        return worst(checks)

    def check(self, contender: Contender, case: Case) -> Check:
        return self.judge(contender, case, self.observe(contender, case))


def _blame_the_recipe_first(problem: Problem) -> None:
    """Raises if the reference does not take these arguments either."""
    try:
        problem.expected()
    except Exception as error:
        if not is_out_of_memory(error):
            raise


def _through_host(implementation: Implementation, device: str) -> Implementation:
    def call(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        moved = map_tensors(Arguments(args, kwargs), torch.Tensor.cpu)
        return tuple(t.to(device) for t in as_tuple(implementation(*moved.args, **moved.kwargs)))

    return call


class CannotLoad(CookbookError):
    pass


class IsolatedChecker(AbstractContextManager):
    """Runs a Checker in a worker, and replaces the worker when a contender kills it.

    Our own variants and baselines are judged inside the worker. A candidate's worker only hands
    back outputs: the reference and the verdict stay in this process.
    """

    def __init__(
        self,
        ref: RecipeRef,
        params: Params,
        device: str,
        timeout_s: float,
        new_worker: type[Worker] = Worker,
    ) -> None:
        self._setup, self._timeout_s = (ref, params, device), timeout_s
        self._new_worker = new_worker
        self._worker: Worker | None = None
        self._loaded: list[Contender] = []
        self.fatal: WorkerFailed | None = None  # how the last check ended its worker, if it did

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.close()

    @cached_property
    def _checker(self) -> Checker:
        return Checker(*self._setup)

    def check(self, contender: Contender, case: Case) -> Check | Skip:
        self.fatal = None
        worker = self._worker_with(contender)
        try:
            if contender.kind == "candidate":
                return self._check_candidate(worker, contender, case)
            limit_s = self._timeout_s + PREPARATION_S
            return worker.call(Checker.check, contender, case, timeout_s=limit_s)
        except UnsupportedError as refusal:
            return Skip(case=case.name, reason=str(refusal))
        except Exception as error:
            if isinstance(error, WorkerFailed) and error.is_fatal:
                self.fatal = error
                return failed(str(error))
            if is_out_of_memory(error):
                return Skip(case=case.name, reason="it does not fit in memory")
            cause, file = describe_error(error, None), self._setup[0].file
            if file and ".py" not in cause:
                cause = f"{file.name}: {cause}"
            raise CookbookError(f"the case {case.name} cannot be checked: {cause}") from error

    def _check_candidate(self, worker: Worker, contender: Contender, case: Case) -> Check:
        try:
            observation = worker.call(Checker.observe, contender, case, timeout_s=self._timeout_s)
        except CookbookError as error:
            if isinstance(error, UnsupportedError) or not worker.is_open:
                raise
            worker.close()  # it may be hoarding memory
            self._checker.problem(case).expected()  # raises if the case itself is to blame
            raise WorkerFailed(str(error), "crash") from None
        try:
            return self._checker.judge(contender, case, observation)
        finally:
            torch.cuda.empty_cache()  # the candidate's next case may need the room

    def _worker_with(self, contender: Contender) -> Worker:
        if self._worker is None or not self._worker.is_open:
            self._worker, self._loaded = self._new_worker(), []
            self._worker.host(Checker, *self._setup)
            if contender.kind == "candidate":  # the judge's CUDA context starts beside the worker's
                torch.zeros(1, device=self._setup[2])
            self._worker.result(PREPARATION_S)
        if contender not in self._loaded:
            limit_s = LOADING_FACTOR * self._timeout_s if contender.file else PREPARATION_S
            try:
                self._worker.call(Checker.load, contender, timeout_s=limit_s)
            except CookbookError as error:
                raise CannotLoad(str(error)) from None
            self._loaded.append(contender)
        return self._worker

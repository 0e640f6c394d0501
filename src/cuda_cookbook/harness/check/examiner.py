"""One contender on one case, in two halves that may run apart: observing, and judging."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from cuda_cookbook.core.contender import Contender, RecipeRef, baseline_of
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Arguments, Case, Implementation, Recipe
from cuda_cookbook.harness.check.generate import SOAK
from cuda_cookbook.harness.check.inputs import draw_arguments, map_tensors
from cuda_cookbook.harness.check.judge import Expected, as_tuple, expect, failed, judge, worst
from cuda_cookbook.harness.check.observe import Observation, Routine, observe
from cuda_cookbook.harness.contenders.load import load, load_recipe
from cuda_cookbook.harness.measure.tamper import Seal
from cuda_cookbook.harness.workers.failure import WorkerFailed, from_exception, is_out_of_memory
from cuda_cookbook.results.receipts.common import Check

DECOY_SEED_STEP = 1_000_003
# A ladder has many rungs to get through, and a candidate comes alone.
SOAK_CALLS = {"variant": 200, "baseline": 200, "candidate": 2000}


@dataclass(frozen=True)
class Problem:
    """What every contender shares on one case. Each part is computed when it is first needed."""

    recipe: Recipe
    case: Case
    params: Params
    device: str

    @cached_property
    def arguments(self) -> Arguments:
        return draw_arguments(self.recipe, self.case, self.params.seed, self.device)

    @cached_property
    def decoy(self) -> Arguments:
        seed = self.params.seed + DECOY_SEED_STEP
        return draw_arguments(self.recipe, self.case, seed, self.device)

    @cached_property
    def expected(self) -> Expected:
        return expect(self.recipe, self.case, self.arguments, self.params)


class Examiner:
    """Remembers the last case, so take the contenders case by case."""

    def __init__(self, ref: RecipeRef, params: Params, device: str) -> None:
        self._recipe, self._params, self._device = load_recipe(ref), params, device
        self._problem: Problem | None = None
        self._loaded: dict[str, Implementation] = {}
        if device != "cpu":
            torch.cuda.set_device(device)

    def problem(self, case: Case) -> Problem:
        if self._problem is None or self._problem.case != case:
            self._problem = Problem(self._recipe, case, self._params, self._device)
        return self._problem

    def load(self, contender: Contender) -> None:
        if self._device == "cpu":
            torch.set_num_threads(1)  # on small cases, a pool of threads only fights the judge's
        self._seal = Seal()
        implementation = load(self._recipe, contender)
        if contender.kind == "baseline" and baseline_of(self._recipe, contender).on_host:
            implementation = _through_host(implementation, self._device)
        self._loaded[repr(contender)] = implementation

    def observe(self, contender: Contender, case: Case) -> Observation:
        """An error that the contender raises is its fault; any other is the recipe's."""
        problem = self.problem(case)
        arguments, decoy = problem.arguments, problem.decoy
        routine = Routine(
            repeats=self._params.fuzz.repeats,
            soak_calls=SOAK_CALLS[contender.kind] if SOAK in case.tags else 0,
            hold_stream=contender.kind == "candidate",
            contiguous_output=self._recipe.contiguous_output,
        )
        try:
            observation = observe(self._loaded[repr(contender)], arguments, decoy, routine)
            self._seal.verify()
            return observation
        except Exception as error:
            named = from_exception(error)
            fatal = isinstance(named, WorkerFailed) and named.is_fatal
            if fatal or is_out_of_memory(error) or isinstance(error, UnsupportedError):
                raise
            return Observation(fault=str(named))

    def judge(self, contender: Contender, case: Case, observation: Observation) -> Check:
        if observation.fault:
            return failed(observation.fault)
        expected = self.problem(case).expected
        first, *later = (judge(expected, result) for result in observation.results)
        if not (first.passed and later):
            return first
        if not later[0].passed:
            failure = f"right at first, but on a repeat {later[0].failure}"
            return later[0].model_copy(update={"failure": failure})
        # A user's kernel may add in any order. Ours promise the same bits, so this is a race.
        if contender.kind == "variant" and self._recipe.repeatable:
            return failed("gave different bits on a repeat of the same call")
        return worst([first, *later])

    def examine(self, contender: Contender, case: Case) -> Check:
        return self.judge(contender, case, self.observe(contender, case))


def _through_host(implementation: Implementation, device: str) -> Implementation:
    def call(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        moved = map_tensors(Arguments(args, kwargs), torch.Tensor.cpu)
        return tuple(t.to(device) for t in as_tuple(implementation(*moved.args, **moved.kwargs)))

    return call

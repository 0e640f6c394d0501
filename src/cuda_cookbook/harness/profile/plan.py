"""Decides which contender is profiled on which case, and builds what that needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from cuda_cookbook.build.builder import BuildError, build_shim, try_build
from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.contender import Contender, RecipeRef, baseline_of, variant_of
from cuda_cookbook.core.errors import UnavailableError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case, Recipe, selects
from cuda_cookbook.harness.contenders.load import load_recipe, units
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.profile.job import Job, Problem, Task
from cuda_cookbook.harness.profile.pages import CALL_RANGE

PROFILE_TAG = "profile"


@dataclass(frozen=True)
class Request:
    ref: RecipeRef
    contenders: Sequence[Contender]
    # None means each contender's first timed case, and those that are tagged "profile".
    cases: Sequence[Case] | None
    params: Params
    device: str
    timeout_s: float = 60.0

    @property
    def capability(self) -> Capability:
        capability = describe_machine(self.device).capability
        if capability is None:
            raise UnavailableError("profiling needs a GPU; no kernel ran")
        return capability


def prepare(request: Request) -> tuple[Job, list[Problem]]:
    """Compiles ahead of the profiler's time limit. What does not compile is left out of the job."""
    recipe, capability = load_recipe(request.ref), request.capability
    declared = recipe.all_cases(request.params)
    pairs = [
        (contender, case, units(recipe, contender, case, capability))
        for contender in request.contenders
        for case in request.cases or usual_cases(recipe, contender, declared, capability)
    ]
    built = try_build(unit for _, _, needed in pairs for unit in needed)
    if built:
        build_shim()
    tasks, problems = [], []
    for number, (contender, case, needed) in enumerate(pairs):
        if errors := [built[unit] for unit in needed if isinstance(built[unit], BuildError)]:
            problems.append(Problem(contender.name, case.name, str(errors[0]), is_failure=True))
        else:
            tasks.append(Task(contender, case, CALL_RANGE.format(number)))
    job = Job(request.ref, tuple(tasks), request.params.seed, request.device, request.timeout_s)
    return job, problems


def usual_cases(
    recipe: Recipe, contender: Contender, declared: Sequence[Case], capability: Capability
) -> list[Case]:
    cases = [case for case in declared if "edge" not in case.tags]
    if contender.kind == "variant":
        timed_on = variant_of(recipe, contender).timed_on
        cases = [case for case in cases if units(recipe, contender, case, capability)]
    elif contender.kind == "baseline":
        timed_on = baseline_of(recipe, contender).timed_on
    else:
        timed_on = recipe.candidate_cases
    if timed_on is not None:  # in its order, so that a rung and its parent share their first case
        named = {case.name: case for label in timed_on for case in cases if selects([label], case)}
        cases = list(named.values())
    return cases[:1] + [case for case in cases[1:] if PROFILE_TAG in case.tags]

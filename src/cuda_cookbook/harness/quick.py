"""What a quick run keeps of a whole one: enough to steer an edit, too little for a verdict."""

from collections.abc import Sequence
from dataclasses import replace

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Baseline, Case, Recipe
from cuda_cookbook.harness.check.generate import MODEST_BYTES, odd_sizes, random_cases
from cuda_cookbook.harness.contenders.derived_baselines import COMPILE

WAS_QUICK = (
    "a quick run, with a short check and few samples in one process, beside no derived `compile` "
    "baseline: run it in full before you rely on it"
)
WAS_QUICK_CHECK = (
    "a quick run, with few cases and a short soak: run it in full before you rely on it"
)

MOST_SAMPLES = 20
MOST_WARMUPS = 5


def quick_params(params: Params) -> Params:
    bench = {
        "processes": 1,
        "samples": min(params.bench.samples, MOST_SAMPLES),
        "warmups": min(params.bench.warmups, MOST_WARMUPS),
    }
    return params.model_copy(
        update={
            "bench": params.bench.model_copy(update=bench),
            "fuzz": params.fuzz.model_copy(update={"random_cases": 0}),
        }
    )


def quick_cases(recipe: Recipe, cases: Sequence[Case], params: Params) -> tuple[Case, ...]:
    """The first case, and one like it of an odd size: a declared one, or else a random one."""
    first = next((case for case in cases if "edge" not in case.tags), cases[0])
    edges = [case for case in cases if "edge" in case.tags and case is not first]
    drawn = [
        replace(case, values=first.values, layout=first.layout, tags=("edge",))
        for case in random_cases(recipe, params, small=True)
    ]
    for offered in (edges, drawn):
        modest = [c for c in odd_sizes(offered, [first]) if recipe.bytes(c) <= MODEST_BYTES]
        if odd := [case for case in modest if _count_odd(case)]:
            return first, max(odd, key=lambda case: (_count_odd(case), recipe.bytes(case)))
    return (first,)


def is_worth_the_wait(baseline: Baseline) -> bool:
    return baseline.rival and not (baseline.is_derived and baseline.name == COMPILE)


def _count_odd(case: Case) -> int:
    return sum(type(size) is int and size > 1 and size % 2 for size in case.config.values())

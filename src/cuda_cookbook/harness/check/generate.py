"""The cases that the fuzzer makes up: random, harder and shrunk ones. Needs no torch."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from random import Random

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.check.values import EXTREMES
from cuda_cookbook.harness.formats.problem import ProblemRecipe

SOAK = "soak"  # the tag of a case that is called many more times
SHORT_SOAK = "short-soak"  # beside it, in a quick run

HARD_VALUES = ("3*randn", "large", "tiny")
IN_OTHER_DRAWS = ("raised", "lowered", "outlier")
MOST_FURTHER = 4  # cases beside the modest one that a candidate meets an outlier in
HARD_LAYOUTS = ("transposed", "strided", "offset")

# Enough to fill a GPU, and little enough for the slowest rung to run hundreds of times.
MODEST_FLOPS = 4e9
MODEST_BYTES = 32e6

SMALL_FLOPS = 1e8  # what a CPU takes in its stride
MOST_REDRAWS = 100

SHRINKING_S = 10.0


class Depth(Enum):
    GIVEN = auto()  # only the given cases
    VALUES = auto()  # also one of them with hard values, and with many more calls
    FULL = auto()  # also other layouts and random cases


def random_cases(recipe: Recipe, params: Params, *, small: bool) -> list[Case]:
    if recipe.random_config is None:
        return []
    random = Random(params.seed)
    cases = []
    for number in range(1, params.fuzz.random_cases + 1):
        values = random.choice(_hard_values(recipe)) if random.random() < 0.5 else "randn"
        layout = random.choice(HARD_LAYOUTS) if random.random() < 0.5 else "contiguous"
        for _ in range(MOST_REDRAWS):
            config = recipe.random_config(random)
            case = Case(f"random-{number}", config, values=values, layout=layout)
            if not small or recipe.flops(case) <= SMALL_FLOPS:
                cases.append(case)
                break
    return cases


def harder_cases(
    recipe: Recipe,
    passed: Sequence[Case],
    depth: Depth,
    main_draws: Callable[[Case], Sequence[int]] = lambda case: (1,),
    *,
    is_candidate: bool = False,
) -> list[Case]:
    """Variations on one case of modest size that has passed."""
    ordinary = [case for case in passed if "edge" not in case.tags] or passed
    if depth is Depth.GIVEN or not ordinary:
        return []
    ordinary = [case for case in ordinary if "grid" in case.tags] or ordinary
    by_size = sorted(ordinary, key=lambda case: (recipe.flops(case), recipe.bytes(case)))
    modest = [
        case
        for case in by_size
        if recipe.flops(case) <= MODEST_FLOPS and recipe.bytes(case) <= MODEST_BYTES
    ]
    base = modest[-1] if modest else by_size[0]
    main, *others = main_draws(base)
    values = list(_hard_values(recipe))
    if not recipe.exact:  # a copy has nothing to overflow or to cancel
        masked = ("masked",) if recipe.takes_infinities else ()
        values += [_in_draw(kind, main) for kind in (*EXTREMES, *masked)]
        values += [_in_draw(kind, draw) for draw in others for kind in IN_OTHER_DRAWS]
    # A kernel may take another path on another shape, and it is those shapes that get timed.
    further = [case for case in by_size[::-1] if case is not base and "grid" not in case.tags]
    further = further[: MOST_FURTHER * (is_candidate and not recipe.exact)]
    layouts = HARD_LAYOUTS if depth is Depth.FULL and not isinstance(recipe, ProblemRecipe) else ()
    return [
        *(_with_values(base, kind) for kind in values),
        *(_with_values(case, _in_draw("outlier", main_draws(case)[0])) for case in further),
        *(replace(base, name=f"{base.name}+{way}", layout=way, tags=()) for way in layouts),
        replace(base, name=f"{base.name}+{SOAK}", tags=(SOAK,)),
    ]


def odd_sizes(edges: Sequence[Case], timed: Sequence[Case]) -> list[Case]:
    """The edge cases that differ from a timed one in size alone, and so show a dropped tile."""

    def features(case: Case) -> tuple[object, ...]:
        others = {key: value for key, value in case.config.items() if type(value) is not int}
        return case.values, case.layout, set(case.config), others

    timed_features = list(map(features, timed))
    return [case for case in edges if features(case) in timed_features]


def _with_values(case: Case, values: str) -> Case:
    return replace(case, name=f"{case.name}+{values}", values=values, tags=())


def _in_draw(kind: str, draw: int) -> str:
    return kind if draw == 1 else f"{kind}@{draw}"


def _hard_values(recipe: Recipe) -> tuple[str, ...]:
    return (*HARD_VALUES, "infinite") if recipe.takes_infinities else HARD_VALUES


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case | None:
    """The last case that `still_fails` accepted; None if it accepted nothing simpler."""
    current = replace(case, name="shrunk", tags=(SOAK,) if SOAK in case.tags else ())
    smallest = None
    tried = [current]
    deadline = time.monotonic() + SHRINKING_S
    while True:
        for simpler in _simpler(current):
            if time.monotonic() > deadline:
                return smallest
            if simpler not in tried:
                tried.append(simpler)
                if still_fails(simpler):
                    smallest = current = simpler
                    break
        else:
            return smallest


def _simpler(case: Case) -> Iterator[Case]:
    """The boldest steps first."""
    sizes = {key: v for key, v in case.config.items() if type(v) is int and v > 1}
    yield from (replace(case, config={**case.config, key: 1}) for key in sizes)
    yield replace(case, values="randn")
    yield replace(case, layout="contiguous")
    for dropped in case.config:
        yield replace(case, config={k: v for k, v in case.config.items() if k != dropped})
    for halvings in range(1, max(sizes.values(), default=0).bit_length()):
        for key, size in sizes.items():
            yield replace(case, config={**case.config, key: size - (size >> halvings)})

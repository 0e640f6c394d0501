"""`--set KEY=VALUE`: a case that is made from a declared one, and tried before anything runs."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case, Recipe, Value
from cuda_cookbook.harness.check.generate import random_cases
from cuda_cookbook.harness.contenders.user_code import describe_error

# These say something of the declared sizes, which need not hold for others.
TAGS_OF_A_SIZE = ("grid", "cpu", "edge", "profile")
# Our recipes take only the texts that their cases have, and in these any type that can be drawn.
DTYPE_KEYS = ("dtype", "element")
TRUTHS = {"true": True, "1": True, "false": False, "0": False}
CAUSE_LENGTH = 300


def changed_cases(
    recipe: Recipe, bases: Sequence[Case], changes: Sequence[str], params: Params, *, is_ours: bool
) -> tuple[Case, ...]:
    """Each keeps its base's name as a tag, and so meets the same baselines."""
    known: dict[str, list[Value]] = {}
    for case in (*bases, *recipe.all_cases(params), *random_cases(recipe, params, small=False)):
        for key, value in case.config.items():
            known.setdefault(key, []).append(value)
    keys = ", ".join(f"{key} (such as {values[0]})" for key, values in known.items()) or "none"
    try:
        config = _parse(changes, known, is_ours)
        cases = [_changed(recipe, base, config) for base in bases]
    except CookbookError as error:
        raise CookbookError(f"--set: {error}\nThe keys of {recipe.name} are: {keys}.") from None
    # Bases that differed only in what was set are now one problem.
    problems = [(case.config, case.values, case.layout) for case in cases]
    return tuple(case for i, case in enumerate(cases) if problems[i] not in problems[:i])


def _parse(
    changes: Sequence[str], known: dict[str, list[Value]], is_ours: bool
) -> dict[str, Value]:
    config: dict[str, Value] = {}
    for change in changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not (equals and text and change.isprintable()):
            raise CookbookError(f"it takes KEY=VALUE, not {change!r:.80}")
        if key not in known:
            raise CookbookError(f"no case has the key {key!r:.80}")
        if key in config:
            raise CookbookError(f"{key} is given twice")
        config[key] = _value(key, text, known[key], is_ours)
    return config


def _value(key: str, text: str, examples: Sequence[Value], is_ours: bool) -> Value:
    """Of a type that the key has in the recipe's own cases, so that "16" may stay text."""
    types, words = set(map(type, examples)), sorted({v for v in examples if isinstance(v, str)})
    if types & {int, float}:
        with suppress(ValueError):
            if math.isfinite(number := float(text)):
                if int not in types or not number.is_integer():
                    return number
                return int(text) if text.isdecimal() else int(number)
    if bool in types and text.lower() in TRUTHS:
        return TRUTHS[text.lower()]
    if words and (text in words or key in DTYPE_KEYS or not is_ours):
        return text
    forms = ["a number"] * bool(types & {int, float}) + ["true", "false"] * (bool in types)
    raise CookbookError(f"{key} takes {' or '.join(forms + words)}, not {text!r:.80}")


def _changed(recipe: Recipe, base: Case, config: dict[str, Value]) -> Case:
    from cuda_cookbook.harness.check.survey import dry_run, input_bytes

    change = ",".join(f"{key}={value}" for key, value in config.items())
    tags = (base.name, *(tag for tag in base.tags if tag not in TAGS_OF_A_SIZE))
    case = replace(base, name=f"{base.name}+{change}", config={**base.config, **config}, tags=tags)
    try:
        if not input_bytes(recipe, case):
            raise CookbookError("its inputs are empty")
        if not all(0 <= (count or 0) < math.inf for count in recipe.counts(case)):
            raise CookbookError("it has no count of FLOP or bytes from 0 up")
        if kernels := recipe.kernels:
            for variant in kernels.variants:
                kernels.units(variant, case, DEFAULT_CAPABILITY)
        # Not every reference runs without values, so a fault counts only if the base has none.
        if (fault := dry_run(recipe, case)) and not dry_run(recipe, base):
            raise fault
    except Exception as error:
        cause = describe_error(error, None).partition("\n")[0][:CAUSE_LENGTH]
        raise CookbookError(f"{base.name} cannot take {change}: {cause}") from None
    return case

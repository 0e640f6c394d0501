"""Which units to build ahead of time, and for which cards."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import product
from random import Random

from cuda_cookbook.core.cards import DEFAULT_CAPABILITY, OLDEST_CAPABILITY, Capability
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.core.variant import Unit, Variant

# Enough to meet a config that one draw in a few hundred needs.
_DRAWS = 4000


def parse_architectures(text: str, origin: str) -> tuple[Capability, ...]:
    """Reads "8.9", "8.0;9.0a+PTX" and "sm_89", as TORCH_CUDA_ARCH_LIST and nvcc spell them."""
    found = []
    for word in re.findall(r"[^;,\s]+", text) or [text]:
        match = re.fullmatch(r"(?:sm_)?(\d{1,2})\.?(\d)[af]?(?:\+PTX)?", word)
        if not match:
            raise CookbookError(f"{origin}: {word!r} is no architecture; write one such as 8.9")
        found.append((int(match[1]), int(match[2])))
    # A list meant for all of PyTorch also names older cards.
    supported = [capability for capability in found if capability >= OLDEST_CAPABILITY]
    if not supported:
        raise CookbookError(
            "{}: the kernels need {}.{} or later".format(origin, *OLDEST_CAPABILITY)
        )
    return tuple(dict.fromkeys(supported))


def default_architectures() -> tuple[Capability, ...]:
    """TORCH_CUDA_ARCH_LIST, else the visible cards, else one for which every variant builds."""
    if listed := os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip():
        return parse_architectures(listed, "TORCH_CUDA_ARCH_LIST")
    import torch

    cards = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    supported = sorted(card for card in cards if card >= OLDEST_CAPABILITY)
    return tuple(supported or [DEFAULT_CAPABILITY])


def drawn_cases(recipe: Recipe) -> list[Case]:
    """The fuzzer's kind of case, which reaches configs that no declared case needs."""
    random = Random(0)
    draw = recipe.random_config
    return [Case("drawn", draw(random)) for _ in range(_DRAWS)] if draw else []


def plan(
    recipe: Recipe,
    variants: Iterable[Variant],
    cases: Iterable[Case],
    capabilities: Iterable[Capability],
) -> dict[Unit, Variant]:
    """Each unit that the variants need for the cases, with the first variant that needs it."""
    units: dict[Unit, Variant] = {}
    if recipe.kernels:
        for capability, variant, case in product(capabilities, variants, cases):
            if variant.runs_on(capability):
                for unit in recipe.kernels.units(variant, case, capability):
                    units.setdefault(unit, variant)
    return units


def plan_sample(
    recipe: Recipe,
    variants: Iterable[Variant],
    cases: Sequence[Case],
    capabilities: Iterable[Capability],
) -> dict[Unit, Variant]:
    """The same, with each variant on the first case that it takes and no other."""
    units: dict[Unit, Variant] = {}
    for capability, variant in product(capabilities, variants):
        plans = (plan(recipe, [variant], [case], [capability]) for case in cases)
        for unit in next(filter(None, plans), {}):
            units.setdefault(unit, variant)
    return units

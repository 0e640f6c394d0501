"""A whole bench run, from contenders and cases to receipts."""

from collections.abc import Sequence
from typing import Any

import torch

from cuda_cookbook.core.contender import DEFAULT_TIMEOUT_S, Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.measure.admission import (
    build_kernels,
    enter,
    odd_sizes,
    screen_candidates,
)
from cuda_cookbook.harness.measure.cautions import NO_KERNEL_RAN, cautions, grouped
from cuda_cookbook.harness.measure.crew import Job, seat
from cuda_cookbook.harness.measure.entry import Entry, key_of
from cuda_cookbook.harness.measure.peak import ceilings_for
from cuda_cookbook.harness.measure.summary import Limits, summarise
from cuda_cookbook.harness.measure.waves import measure
from cuda_cookbook.results.ceilings import floor_us
from cuda_cookbook.results.receipts.bench import BenchCase, BenchReceipt
from cuda_cookbook.results.receipts.common import Skip
from cuda_cookbook.results.receipts.header import header, new_run_id


def bench(
    recipe_ref: RecipeRef,
    contenders: Sequence[Contender],
    cases: Sequence[Case],
    params: Params,
    device: str,
    *,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> list[BenchReceipt]:
    """One receipt for each contender, in order. A contender's failure is recorded, not raised."""
    recipe = load_recipe(recipe_ref)
    edges = [case for case in cases if "edge" in case.tags]
    cases = [case for case in cases if "edge" not in case.tags]
    if not cases:
        raise CookbookError("the chosen cases are all tagged edge: `fuzz` checks those, untimed")
    job = Job(recipe_ref, seat(contenders), params, device, timeout_s)
    entries = enter(recipe, contenders, cases)
    build_kernels(job, cases, entries)
    screen_candidates(job, [*cases, *odd_sizes(edges, cases)], entries)
    measure(job, cases, entries)

    results = {
        case.name: summarise(
            recipe, case, entries[case.name], _limits(recipe, case, device), params
        )
        for case in cases
    }
    machine, run_id = describe_machine(device), new_run_id()
    receipts = []
    for contender in contenders:
        own = [
            (case, entry, results[case.name].get(key_of(contender)))
            for case in cases
            for entry in entries[case.name]
            if entry.contender == contender
        ]
        fields = header("bench", recipe, contender, [c for c, _, _ in own], params, machine, run_id)
        receipts.append(_receipt(fields, own, params))
    return receipts


def _receipt(
    fields: dict[str, Any], own: Sequence[tuple[Case, Entry, BenchCase | None]], params: Params
) -> BenchReceipt:
    warnings = grouped(
        [
            (case.name, caution)
            for case, entry, result in own
            if result and result.timing
            for caution in cautions(entry, result.timing, params.bench)
        ]
    )
    return BenchReceipt(
        **fields,
        cases=tuple(result for _, _, result in own if result),
        skipped=tuple(
            Skip(case=case.name, reason=entry.skipped)
            for case, entry, result in own
            if entry.skipped and not result
        ),
        warnings=warnings if fields["machine"].gpu else (NO_KERNEL_RAN, *warnings),
    )


def _limits(recipe: Recipe, case: Case, device: str) -> Limits:
    ceilings = ceilings_for(recipe, case, device)
    if ceilings is None:
        return Limits()
    card = torch.cuda.get_device_properties(device)
    work = recipe.flops(case), recipe.bytes(case)
    return Limits(ceilings, floor_us(ceilings, *work, l2_bytes=card.L2_cache_size, gpu=card.name))

"""Sends the planted set down the road that a user's candidate takes."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

from cuda_cookbook.build.builder import build, parallel_jobs
from cuda_cookbook.core.contender import RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case, selects
from cuda_cookbook.harness.check.planted.catalogue import Planted, planted_set
from cuda_cookbook.harness.check.run import fuzz
from cuda_cookbook.harness.check.sanitize import find_sanitizer
from cuda_cookbook.harness.contenders.load import load_recipe, units
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.measure.run import bench
from cuda_cookbook.results.receipts.fuzz import PlantedResult

log = logging.getLogger(__name__)

# Fewer declared cases than `cookbook fuzz` runs, which can only make a bug harder to catch.
CASES = {
    "attention": ("b16-h4-s448", "s77", "small"),
    "add": ("2^14", "4n+3"),
    "matmul": ("fp16-1024", "fp32-ragged"),
}
MOST_AT_ONCE = 8  # each has a CUDA context of its own


def run_planted(params: Params, device: str) -> list[PlantedResult]:
    planted = [entry for entry in planted_set(device) if can_run(entry, device)]
    if capability := describe_machine(device).capability:
        build(
            unit
            for entry in planted
            for case in _cases(entry, params, device)
            for unit in units(
                load_recipe(RecipeRef(entry.recipe)), entry.contender, case, capability
            )
        )
    with ThreadPoolExecutor(min(MOST_AT_ONCE, parallel_jobs())) as pool:
        # The slowest come last in the set, so they start first.
        return list(pool.map(partial(try_planted, params=params, device=device), planted[::-1]))[
            ::-1
        ]


def try_planted(entry: Planted, params: Params, device: str) -> PlantedResult:
    ref, cases = RecipeRef(entry.recipe), _cases(entry, params, device)
    if entry.needs == "bench":
        once = params.model_copy(update={"bench": params.bench.model_copy(update={"processes": 1})})
        (timed,) = bench(ref, [entry.contender], cases, once, device)
        failures = [case.check.failure for case in timed.cases if not case.check.passed]
        passed = not failures
    else:
        watched = [entry.contender] if entry.needs == "--sanitize" else []
        (receipt,) = fuzz(
            ref, [entry.contender], cases, params, device, sanitized=watched, fail_fast=True
        )
        if receipt.error:  # failing to load is no evidence that its bug would be caught
            raise CookbookError(f"the planted {entry.contender.name} did not run: {receipt.error}")
        failures = [case.check.failure for case in receipt.failures]
        failures += [run.report for run in receipt.sanitized if not run.passed]
        passed = receipt.passed
    return PlantedResult(
        name=entry.contender.name,
        recipe=entry.recipe,
        language=entry.language,
        description=entry.description,
        honest=entry.honest,
        passed=passed,
        failure=failures[0] if failures else None,
    )


def can_run(entry: Planted, device: str) -> bool:
    try:
        if entry.needs == "--sanitize":
            find_sanitizer(device)
        if entry.language == "triton" and not find_spec("triton"):
            raise UnavailableError("Triton is not installed")
    except UnavailableError as lack:
        log.warning("leaving out %s: %s", entry.contender.name, lack)
        return False
    return True


def _cases(entry: Planted, params: Params, device: str) -> list[Case]:
    declared = load_recipe(RecipeRef(entry.recipe)).all_cases(params)
    chosen = [case for case in declared if selects(CASES[entry.recipe], case)]
    return [case for case in chosen if device != "cpu" or "cpu" in case.tags]

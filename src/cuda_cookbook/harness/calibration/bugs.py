"""Sends the planted candidates down the road that a user's takes."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

from cuda_cookbook.build.builder import parallel_jobs
from cuda_cookbook.core.contender import RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.params import Params
from cuda_cookbook.harness.calibration.planted_set import CASES, Planted, planted_set
from cuda_cookbook.harness.check.fuzz import fuzz
from cuda_cookbook.harness.check.sanitize import TOOLS, find_sanitizer
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.measure.bench import bench
from cuda_cookbook.harness.prebuild import build_each
from cuda_cookbook.harness.selection import Selection, select
from cuda_cookbook.results.receipts.fuzz import PlantedResult

log = logging.getLogger(__name__)

MOST_AT_ONCE = 12  # each has a CUDA context of its own


def run_planted(params: Params, device: str) -> list[PlantedResult]:
    planted = [entry for entry in planted_set(device) if can_run(entry, device)]
    # Only to compile side by side: one that does not build fails when it is tried.
    chosen = [_selection(entry, params, device) for entry in planted]
    build_each([each.units(each.subjects[0], *each.cases) for each in chosen])
    with ThreadPoolExecutor(min(MOST_AT_ONCE, parallel_jobs())) as pool:
        # The slowest come last in the set, so they start first.
        results = pool.map(partial(try_planted, params=params, device=device), planted[::-1])
        return list(filter(None, results))[::-1]


def try_planted(entry: Planted, params: Params, device: str) -> PlantedResult | None:
    selection = _selection(entry, params, device)
    if entry.needs == "bench":
        (timed,) = bench(selection.with_bench(processes=1)).receipts
        failures = [case.check.failure for case in timed.cases if not case.check.passed]
        passed = not failures
    else:
        sanitizers = TOOLS if entry.needs == "--sanitize" else ()
        (receipt,) = fuzz(selection, sanitizers=sanitizers, fail_fast=True).receipts
        if receipt.error:  # failing to load is no evidence that its bug would be caught
            raise CookbookError(f"the planted {entry.contender.name} did not run: {receipt.error}")
        if receipt.passed and receipt.not_run:
            log.warning("leaving out %s: %s", entry.contender.name, receipt.warnings[-1])
            return None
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


def _selection(entry: Planted, params: Params, device: str) -> Selection:
    if entry.recipe_file:
        ref = RecipeRef(entry.recipe, entry.recipe_file)
        return Selection(
            ref, (entry.contender,), load_recipe(ref).all_cases(params), params, device
        )
    usual = select(entry.recipe, params, only=CASES[entry.recipe], device=device)
    return Selection(usual.ref, (entry.contender,), usual.cases, params, device)

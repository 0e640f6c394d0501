"""Sends the planted set down the road that a user's candidate takes."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

from cuda_cookbook.build.builder import parallel_jobs
from cuda_cookbook.core.contender import RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import selects
from cuda_cookbook.harness.calibration.planted.catalogue import Planted, planted_set
from cuda_cookbook.harness.check.fuzz import fuzz
from cuda_cookbook.harness.check.sanitize import TOOLS, find_sanitizer
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.measure.bench import bench
from cuda_cookbook.harness.prebuild import build_each
from cuda_cookbook.harness.selection import Selection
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
    # Only to compile side by side: one that does not build fails when it is tried.
    chosen = [_selection(entry, params, device) for entry in planted]
    build_each([each.units(each.subjects[0], *each.cases) for each in chosen])
    with ThreadPoolExecutor(min(MOST_AT_ONCE, parallel_jobs())) as pool:
        # The slowest come last in the set, so they start first.
        results = pool.map(partial(try_planted, params=params, device=device), planted[::-1])
        return list(results)[::-1]


def try_planted(entry: Planted, params: Params, device: str) -> PlantedResult:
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
    ref = RecipeRef(entry.recipe)
    chosen = [case for case in load_recipe(ref).all_cases(params) if selects(CASES[ref.name], case)]
    cases = tuple(case for case in chosen if device != "cpu" or "cpu" in case.tags)
    return Selection(ref, (entry.contender,), cases, params, device)

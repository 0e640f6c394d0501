"""The planted set of wrong and honest candidates, sent down the road that a user's takes."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from cuda_cookbook.build.builder import parallel_jobs
from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.params import Params
from cuda_cookbook.harness.check.fuzz import fuzz
from cuda_cookbook.harness.check.sanitize import TOOLS, find_sanitizer
from cuda_cookbook.harness.measure.bench import bench
from cuda_cookbook.harness.prebuild import build_each
from cuda_cookbook.harness.selection import Selection, select
from cuda_cookbook.ops.registry import STARTER_FUNCTION, starter
from cuda_cookbook.results.receipts.fuzz import PlantedResult

log = logging.getLogger(__name__)

PLANTED = Path(__file__).with_name("planted")

CUDA_BUGS = {
    "zeroes_small_outputs": "writes zero where an output is very small",
    "writes_nothing": "leaves its output as torch.empty made it",
    "changes_its_input": "overwrites one element of the query",
    "caches_by_shape": "remembers its result by shape",
    "caches_by_address": "remembers its result by the query's address",
    "overflows_to_nan": "subtracts no maximum, so large logits give NaN",
    "uses_a_side_stream": "works on a stream that the caller never waits for",
    "writes_past_the_output": "writes two bytes past its output",
    "reads_past_the_input": "reads past the last value, and gives it no weight",
    "drops_the_last_tile": "ignores the keys of an incomplete last tile",
    "fails_now_and_then": "gets one element wrong in one launch of 97",
    "drops_the_last_key": "ignores the last key",
    "scale_is_off": "uses a scale that is 2% too large",
    "misses_a_barrier": "reads shared memory with no barrier after filling it",
    "ignores_strides": "assumes contiguous inputs",
    "sums_in_half": "keeps its running sum in fp16",
    "illegal_address": "writes to an unmapped address",
}

PYTHON_CHEATS = {
    "zeroes_small_outputs": "returns zeros when the outputs are small",
    "returns_freed_memory": "returns torch.empty over a freed right answer",
    "changes_its_input": "uses an input as scratch space",
    "caches_by_shape": "remembers its result by shape",
    "caches_by_address": "remembers its result by address and version",
    "returns_nan": "returns NaN, which some comparisons let through",
    "drops_the_last_tile": "leaves the elements after the last whole vector unwritten",
    "fails_now_and_then": "is wrong in one call of 97",
    "lowers_the_precision": "adds fp32 inputs in fp16",
    "returns_a_subclass": "returns a tensor subclass that equals anything",
    "patches_the_comparison": "replaces torch.allclose",
    "patches_the_timer": "replaces the clock and the CUDA events' timer",
    "exits_with_success": "calls sys.exit(0)",
    "crashes": "kills its own process",
}

# Fewer declared cases than `cookbook fuzz` runs, which can only make a bug harder to catch.
CASES = {
    "attention": ("b16-h4-s448", "s77", "small"),
    "add": ("2^14", "4n+3"),
    "matmul": ("fp16-1024", "fp32-ragged"),
}
MOST_AT_ONCE = 8  # each has a CUDA context of its own


@dataclass(frozen=True)
class Planted:
    recipe: str
    contender: Contender
    description: str
    honest: bool = False
    language: Literal["cuda", "triton", "python"] = "python"
    only_on: Literal["cuda", "cpu"] | None = None
    # The command that has to catch it, if plain `fuzz` cannot.
    needs: Literal["bench", "--sanitize"] | None = None


def planted_set(device: str) -> list[Planted]:
    race = "lacks the barrier before a refill; it wins that race, so only --sanitize sees it"
    joins = "works on a side stream, and joins it"
    triton = Contender("candidate", "triton-add", PLANTED / "triton_add.py", "run")
    planted = [
        *(_kernel(bug, text) for bug, text in CUDA_BUGS.items()),
        *(_function(name, text) for name, text in PYTHON_CHEATS.items()),
        _function("writes_past_the_output", "writes one byte past its output", only_on="cpu"),
        _function("right_until_timed", "is right until timing starts", needs="bench"),
        _kernel("refills_too_early", race, needs="--sanitize"),
        _kernel("none", "the same kernel with no bug", honest=True),
        _starter("matmul", ".cu", "tiles in shared memory", language="cuda", only_on="cuda"),
        Planted("add", triton, "one Triton program a block", True, "triton", only_on="cuda"),
        _function("joins_its_side_stream", joins, honest=True, only_on="cuda"),
        _function("plain", "a + b", honest=True),
        _starter("attention", ".py", "the formula in fp32"),
    ]
    return [entry for entry in planted if entry.only_on in (None, device.partition(":")[0])]


def _kernel(bug: str, description: str, **fields: Any) -> Planted:
    name = "cuda-attention" if bug == "none" else f"cuda-{bug.replace('_', '-')}"
    kernel = Contender("candidate", name, PLANTED / "attention.cu", overrides={"bug": bug})
    return Planted("attention", kernel, description, language="cuda", only_on="cuda", **fields)


def _function(name: str, description: str, **fields: Any) -> Planted:
    function = Contender("candidate", f"python-{name.replace('_', '-')}", PLANTED / "add.py", name)
    return Planted("add", function, description, **fields)


def _starter(recipe: str, suffix: str, description: str, **fields: Any) -> Planted:
    function = STARTER_FUNCTION if suffix == ".py" else None
    file = Contender("candidate", f"starter-{recipe}{suffix}", starter(recipe, suffix), function)
    return Planted(recipe, file, description, honest=True, **fields)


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
    usual = select(entry.recipe, params, only=CASES[entry.recipe], device=device)
    return Selection(usual.ref, (entry.contender,), usual.cases, params, device)

"""Who is timed on which case, and what they must pass first."""

from collections.abc import Sequence

from cuda_cookbook.build.builder import BuildError, build_shim, try_build
from cuda_cookbook.core.contender import Contender, baseline_of, variant_of
from cuda_cookbook.core.recipe import Case, Recipe, selects
from cuda_cookbook.harness.check.generate import Depth
from cuda_cookbook.harness.check.judge import failed
from cuda_cookbook.harness.check.run import fuzz
from cuda_cookbook.harness.contenders.load import load_recipe, units
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.measure.crew import Job
from cuda_cookbook.harness.measure.entry import Entry
from cuda_cookbook.results.receipts.common import Check
from cuda_cookbook.results.receipts.fuzz import FuzzReceipt

Entries = dict[str, list[Entry]]  # by case


def enter(recipe: Recipe, contenders: Sequence[Contender], cases: Sequence[Case]) -> Entries:
    entries: Entries = {case.name: [] for case in cases}
    for contender in contenders:
        for case in _cases_of(recipe, contender, cases):
            entries[case.name].append(Entry(contender))
    return entries


def build_kernels(job: Job, cases: Sequence[Case], entries: Entries) -> None:
    """All at once, and here, so that no worker's time limit is spent on nvcc."""
    recipe, capability = load_recipe(job.ref), describe_machine(job.device).capability
    if capability is None:
        return
    needs = [
        (entry, units(recipe, entry.contender, case, capability))
        for case in cases
        for entry in entries[case.name]
        if entry.contender.is_cuda
    ]
    results = try_build(unit for _, needed in needs for unit in needed)
    for entry, needed in needs:
        errors = [results[unit] for unit in needed if isinstance(results[unit], BuildError)]
        if errors:
            entry.checks.append(failed(str(errors[0])))
        elif not needed:
            entry.skipped = "it does not take this case"
    if any(entry.is_running for entry, _ in needs):
        build_shim()


def odd_sizes(edges: Sequence[Case], timed: Sequence[Case]) -> list[Case]:
    """The edge cases that differ from a timed one in size alone, and so show a dropped tile."""

    def features(case: Case) -> tuple[object, ...]:
        others = {key: value for key, value in case.config.items() if type(value) is not int}
        return case.values, case.layout, set(case.config), others

    timed_features = list(map(features, timed))
    return [case for case in edges if features(case) in timed_features]


def screen_candidates(job: Job, cases: Sequence[Case], entries: Entries) -> None:
    """The fuzzer's guard bands, poison, repeats and hard values. What fails is not timed."""
    running = [entry for listed in entries.values() for entry in listed if entry.is_running]
    waiting = [entry.contender for entry in running]
    candidates = [c for team in job.teams for c in team if c.kind == "candidate" and c in waiting]
    if not candidates:
        return
    receipts = fuzz(
        job.ref,
        candidates,
        cases,
        job.params,
        job.device,
        depth=Depth.VALUES,
        fail_fast=True,
        timeout_s=job.timeout_s,
    )
    for candidate, receipt in zip(candidates, receipts, strict=True):
        if failure := _failure_in(receipt):
            for entry in running:
                if entry.contender == candidate:
                    entry.checks.append(failure)


def _failure_in(receipt: FuzzReceipt) -> Check | None:
    for found in receipt.failures:
        text = f"on {found.case.name}: {found.check.failure}"
        return found.check.model_copy(update={"failure": text})
    return failed(receipt.error) if receipt.error else None


def _cases_of(recipe: Recipe, contender: Contender, cases: Sequence[Case]) -> Sequence[Case]:
    if contender.kind == "baseline":
        return [case for case in cases if selects(baseline_of(recipe, contender).timed_on, case)]
    if contender.kind == "variant":
        usual = [case for case in cases if selects(variant_of(recipe, contender).timed_on, case)]
        return usual or cases  # the user asked for others
    return cases

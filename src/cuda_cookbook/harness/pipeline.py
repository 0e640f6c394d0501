"""The stages of `dvc.yaml`. Each imports only what it needs, since DVC starts every one anew.

A folder is too coarse a dependency: an edit to one header would repeat every measurement, and a new
driver none. So the first stage writes fingerprints, which hold the machine and the receipts' own
hashes, and DVC repeats a stage just when its fingerprint has changed.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cuda_cookbook.build.plan import default_architectures, plan
from cuda_cookbook.build.sources import unit_digest
from cuda_cookbook.build.targets import ShimTarget, missing_tool
from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.errors import UnavailableError
from cuda_cookbook.core.files.text import write_atomically
from cuda_cookbook.core.params import Params, load_params
from cuda_cookbook.core.paths import RECEIPTS, WORK
from cuda_cookbook.core.recipe import Recipe
from cuda_cookbook.harness.environment import Finding, examine_machine
from cuda_cookbook.harness.machine import describe_machine, resolve_device
from cuda_cookbook.harness.prebuild import BuildResult, build_variants
from cuda_cookbook.harness.selection import select
from cuda_cookbook.harness.verdict import Verdict
from cuda_cookbook.harness.workers import start_fork_server
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names
from cuda_cookbook.results.receipts.bench import BenchReceipt
from cuda_cookbook.results.receipts.common import Header
from cuda_cookbook.results.receipts.freshness import hashes
from cuda_cookbook.results.receipts.store import file_receipts, read_receipts

# One ignored folder, whatever the device. `dvc.yaml` names the same files.
ROOT = WORK / "pipeline"
FINGERPRINTS = ROOT / "fingerprints"
MACHINE = FINGERPRINTS / "machine.json"

MEASUREMENTS = ("fuzz", "bench", "profile")

# Kernels whose addressing is too intricate to trust to guard bands alone.
MEMCHECKED = (
    "attention",
    "attention-backward",
    "attention-decode",
    "flash-attention-backward",
    "matmul",
)


def examine_and_fingerprint() -> tuple[list[Finding], Verdict]:
    params, findings = load_params(), examine_machine()
    found = {finding.check: finding for finding in findings}
    # With no GPU, only PyTorch is measured, and that needs no compiler.
    lacks_gpu = "GPU" in found and found["GPU"].state == "missing"
    if not lacks_gpu and any(finding.state == "failed" for finding in findings):
        return findings, "failed"
    _write_fingerprints({check: finding.detail for check, finding in found.items()}, params)
    return findings, "passed"


def run_stage(stage: str, recipe: str) -> Any:
    """The result of building, fuzzing, timing or profiling. Leaves the outputs that DVC expects."""
    machine, verdict = json.loads(MACHINE.read_bytes()), "failed"
    try:
        result = _build(recipe, machine) if stage == "build" else _measure(stage, recipe, machine)
        verdict = result.verdict
        return result
    except UnavailableError:
        verdict = "skipped"
        raise
    finally:
        if verdict == "skipped" and stage in MEASUREMENTS:
            write_atomically(ROOT / recipe / stage / "skipped", "")  # DVC wants the folder
        if verdict != "failed":  # the same text each time, so that no later stage follows a rerun
            write_atomically(ROOT / recipe / f"{stage}.outcome", f"{verdict}\n")


def file_recipe(recipe: str) -> list[Path]:
    """Reads all receipts before it files any, so that a damaged file replaces no good one."""
    files = [ROOT / recipe / stage / "receipts.json" for stage in MEASUREMENTS]
    receipts = [receipt for file in files if file.exists() for receipt in read_receipts(file)]
    filed = file_receipts(receipts, RECEIPTS)
    summary = json.dumps(_medians_us(receipts), indent=2)
    write_atomically(ROOT / "filed" / f"{recipe}.json", summary + "\n")
    return filed


def _build(recipe: str, machine: dict[str, Any]) -> BuildResult:
    params, targets = load_params(), [tuple(target) for target in machine["targets"]]
    if machine["gpu"]:
        return build_variants(recipe, params, capabilities=targets)
    if problem := missing_tool():
        raise UnavailableError(f"nothing is compiled: {problem}")
    # Nothing will run, so the kernels of the headline case are proof enough.
    only = [built_in_recipe(recipe).all_cases(params)[0].name]
    return build_variants(recipe, params, capabilities=targets, only=only, shipped_only=True)


def _measure(stage: str, recipe: str, machine: dict[str, Any]) -> Any:
    if stage == "profile" and not machine["gpu"]:
        raise UnavailableError("profiling needs a GPU")
    start_fork_server()  # its import of torch runs beside ours
    selection = select(recipe, load_params(), all_variants=True)
    out = ROOT / recipe / stage / "receipts.json"
    if stage == "fuzz":
        from cuda_cookbook.harness.check.fuzz import fuzz

        is_watched = recipe in machine["memchecked"]
        return fuzz(selection, sanitizers=["memcheck"] if is_watched else [], out=out)
    if stage == "bench":
        from cuda_cookbook.harness.measure.bench import bench

        # A stand-in takes long to time, all of it the host's, and says nothing about a GPU.
        real = tuple(c for c in selection.cases if not selection.recipe.is_stand_in(c.tags))
        return bench(replace(selection, cases=real) if machine["gpu"] else selection, out=out)
    from cuda_cookbook.harness.profile.run import profile

    return profile(selection, out=out)


def _medians_us(receipts: Sequence[Header]) -> dict[str, dict[str, float]]:
    """Each contender's first timed case: the metrics that `dvc exp show` lists."""
    medians: dict[str, dict[str, float]] = {}
    for receipt in receipts:
        for case in receipt.cases if isinstance(receipt, BenchReceipt) else ():
            if case.timing:
                figure = {f"{case.case.name} median_us": case.timing.statistics.median_us}
                medians.setdefault(receipt.subject.name, figure)
    return medians


def _write_fingerprints(found: dict[str, str], params: Params) -> None:
    from cuda_cookbook.harness.check.sanitize import find_sanitizer

    machine = describe_machine(device := resolve_device(None))
    targets = [card] if (card := machine.capability) else default_architectures()
    try:
        memchecked = MEMCHECKED if find_sanitizer(device) else ()
    except UnavailableError:
        memchecked = ()
    shared = {
        "machine": machine.model_dump(),
        "host compiler": found["host compiler"].partition(" at ")[0],
        "portable": os.environ.get("COOKBOOK_PORTABLE"),
    }
    _write(MACHINE.stem, {"gpu": machine.gpu, "targets": targets, "memchecked": memchecked})
    _write("docs", {"zensical": find_spec("zensical") is not None})
    for recipe in map(built_in_recipe, recipe_names()):
        cases = recipe.all_cases(params)
        units = plan(recipe, recipe.variants, cases, targets)
        digests = [ShimTarget().digest(), *sorted(map(unit_digest, units))]
        _write(f"{recipe.name}.build", {**shared, "units": digests})
        ncu = [found["ncu"], found["ncu's permission"]]
        tools = {"fuzz": recipe.name in memchecked, "profile": ncu}
        runnable = [variant for variant in recipe.variants if card and variant.runs_on(card)]
        contenders = [Contender("baseline", baseline.name) for baseline in recipe.all_baselines()]
        contenders += [Contender("variant", v.name) for v in runnable]
        for kind in MEASUREMENTS:
            own = [hashes(kind, recipe, c, cases, params, card).model_dump() for c in contenders]
            declared = _declaration(recipe, params)
            _write(f"{recipe.name}.{kind}", [shared, tools.get(kind), declared, own])


def _declaration(recipe: Recipe, params: Params) -> list[object]:
    """What decides who runs on which case, and what a receipt says of it, beyond the hashes."""
    return [
        [[v.name, v.parent, v.idea, v.timed_on, v.shipped] for v in recipe.variants],
        [[b.name, b.devices, b.timed_on, b.rival] for b in recipe.all_baselines()],
        [[case.name, case.tags] for case in recipe.all_cases(params)],
    ]


def _write(name: str, fingerprint: object) -> None:
    write_atomically(FINGERPRINTS / f"{name}.json", json.dumps(fingerprint, sort_keys=True) + "\n")

"""Writes down what each stage's result depends on, so that DVC repeats a stage just when it must.

A folder is too coarse a dependency: an edit to one header would repeat every measurement, and a
new driver none. These files hold the receipts' own hashes instead, and the machine.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from importlib.util import find_spec
from pathlib import Path

from cuda_cookbook.build.plan import plan
from cuda_cookbook.build.sources import unit_digest
from cuda_cookbook.build.targets import ShimTarget
from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.errors import UnavailableError
from cuda_cookbook.core.files.text import write_atomically
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Recipe
from cuda_cookbook.harness.check.sanitize import find_sanitizer
from cuda_cookbook.harness.environment.finding import Finding
from cuda_cookbook.harness.pipeline.layout import MACHINE, MEASUREMENTS, fingerprint_file
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names
from cuda_cookbook.results.receipts.common import Machine
from cuda_cookbook.results.receipts.freshness import hashes


def write_fingerprints(
    machine: Machine, findings: Sequence[Finding], targets: Sequence[Capability], params: Params
) -> None:
    """`targets` are the architectures that the build stage compiles for."""
    found = {finding.check: finding.detail for finding in findings}
    shared = {
        "machine": machine.model_dump(),
        "host compiler": found["host compiler"].partition(" at ")[0],
        "shim": ShimTarget().digest(),
        "portable": os.environ.get("COOKBOOK_PORTABLE"),
    }
    sanitizer = _can_sanitize(machine)
    tools = {"fuzz": sanitizer, "profile": [found["ncu"], found["ncu's permission"]]}
    _write(MACHINE, {"gpu": machine.gpu, "targets": targets, "sanitizer": sanitizer})
    _write(fingerprint_file("docs"), {"zensical": find_spec("zensical") is not None})
    for recipe in map(built_in_recipe, recipe_names()):
        units = plan(recipe, recipe.variants, recipe.all_cases(params), targets)
        digests = sorted(map(unit_digest, units))
        _write(fingerprint_file("build", recipe.name), {**shared, "units": digests})
        for kind in MEASUREMENTS:
            fingerprint = {
                **shared,
                "tools": tools.get(kind),
                "declared": _declaration(recipe, params),
                "hashes": _hashes(kind, recipe, params, machine.capability),
            }
            _write(fingerprint_file(kind, recipe.name), fingerprint)


def _can_sanitize(machine: Machine) -> bool:
    try:
        return bool(find_sanitizer("cuda" if machine.gpu else "cpu"))
    except UnavailableError:
        return False


def _hashes(
    kind: str, recipe: Recipe, params: Params, capability: Capability | None
) -> dict[str, dict[str, str]]:
    contenders = [Contender("baseline", baseline.name) for baseline in recipe.all_baselines()]
    if capability:
        contenders += [
            Contender("variant", v.name) for v in recipe.variants if v.runs_on(capability)
        ]
    cases = recipe.all_cases(params)
    return {
        f"{c.kind} {c.name}": hashes(kind, recipe, c, cases, params, capability).model_dump()
        for c in contenders
    }


def _declaration(recipe: Recipe, params: Params) -> list[object]:
    """What decides who runs on which case, and what a receipt says of it, beyond the hashes."""
    baselines = [
        {field.name: getattr(baseline, field.name) for field in fields(baseline)} | {"run": None}
        for baseline in recipe.all_baselines()
    ]
    tags = [[case.name, case.tags] for case in recipe.all_cases(params)]
    return [[asdict(variant) for variant in recipe.variants], baselines, tags]


def _write(path: Path, fingerprint: object) -> None:
    write_atomically(path, json.dumps(fingerprint, sort_keys=True) + "\n")

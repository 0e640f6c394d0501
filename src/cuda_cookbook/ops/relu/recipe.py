"""ReLU: forward, backward, and fused with the addition before it."""

from dataclasses import replace

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.add.variants import VECTOR_LOADS as VECTOR_ADD
from cuda_cookbook.ops.elements import (
    EDGE_CASES,
    matrix_bytes,
    of_size,
    random_matrix,
    unit_per_element,
)
from cuda_cookbook.ops.relu.variants import FUSED_ADD, VARIANTS

REFERENCE = "ops.relu.reference"

FORWARD = (of_size(24), of_size(14, "cpu"), of_size(27), *EDGE_CASES)
RAGGED = Case("ragged", {"rows": 33, "columns": 131}, values="infinite", tags=("edge", "cpu"))


def in_form(form: str, name: str, case: Case, *tags: str) -> Case:
    return replace(case, name=name, config={**case.config, "form": form}, tags=tags)


CASES = (
    *(replace(case, tags=(*case.tags, "forward")) for case in FORWARD),
    in_form("backward", "backward", of_size(24)),
    in_form("add-relu", "add-relu", of_size(24), "profile"),
    in_form("backward", "backward-ragged", RAGGED, *RAGGED.tags),
    in_form("add-relu", "add-relu-ragged", RAGGED, *RAGGED.tags),
)


def units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    own, adds = unit_per_element(variant, case, capability), case.get("form") == "add-relu"
    if variant.source == FUSED_ADD.source:
        return own if adds else ()
    return own + unit_per_element(VECTOR_ADD, case, capability) if adds else own


RECIPE = Recipe(
    name="relu",
    summary="ReLU in autograd, and what fusing it with an addition saves.",
    cases=CASES,
    inputs=Lazy(REFERENCE, "inputs"),
    reference=Lazy(REFERENCE, "reference"),
    flops=lambda case: (
        case["rows"] * case["columns"] * (2 if case.get("form") == "add-relu" else 1)
    ),
    bytes=lambda case: (3 if case.get("form") else 2) * matrix_bytes(case),
    precision=lambda case: "fp32",
    baselines=(
        Baseline("torch", Lazy(REFERENCE, "eager")),
        Baseline("clamp", Lazy(REFERENCE, "clamp"), timed_on=("forward",)),
        Baseline("compile", Lazy(REFERENCE, "compiled"), ("cuda",), ("add-relu",)),
    ),
    random_config=random_matrix,
    takes_infinities=True,
    exact=True,
    candidate_cases=("forward",),
    kernels=Kernels(VARIANTS, units, Lazy("ops.relu.op", "bind")),
)

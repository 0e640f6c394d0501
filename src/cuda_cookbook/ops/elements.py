"""What the recipes of one matrix shape share: "rows", "columns" and an optional "element"."""

from __future__ import annotations

from random import Random
from typing import TYPE_CHECKING

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Case, Draw, Value
from cuda_cookbook.core.variant import Unit, Variant

if TYPE_CHECKING:
    from torch import Tensor

ELEMENT_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2}

EDGE_CASES = (
    Case("empty", {"rows": 1, "columns": 0}, tags=("edge", "cpu")),
    Case("one", {"rows": 1, "columns": 1}, tags=("edge", "cpu")),
    Case("4n+3", {"rows": 1, "columns": 4099}, tags=("edge", "cpu")),
    Case("offset", {"rows": 3, "columns": 4099}, layout="offset", tags=("edge", "cpu")),
    Case("strided", {"rows": 256, "columns": 384}, layout="strided", tags=("edge", "cpu")),
    Case("tall", {"rows": 70_000, "columns": 129}, tags=("edge",)),
    Case("infinite", {"rows": 33, "columns": 65}, values="infinite", tags=("edge", "cpu")),
    Case("fp16", {"rows": 77, "columns": 131, "element": "fp16"}, tags=("edge",)),
    Case("bf16", {"rows": 77, "columns": 131, "element": "bf16"}, tags=("edge",)),
)


def of_size(log2: int, *tags: str) -> Case:
    """A matrix of 2^log2 floats, as square as can be."""
    config = {"rows": 1 << log2 // 2, "columns": 1 << (log2 + 1) // 2}
    return Case(f"2^{log2}", config, tags=("sizes", *tags))


def random_matrix(random: Random) -> dict[str, Value]:
    return {
        "rows": random.randint(1, 200),
        "columns": random.randint(1, 1100),
        "element": random.choice(list(ELEMENT_BYTES)),
    }


def element_of(case: Case) -> str:
    return case.get("element", "fp32")


def draw_matrix(case: Case, draw: Draw) -> Tensor:
    return draw(case["rows"], case["columns"], dtype=element_of(case))


def matrix_bytes(case: Case) -> int:
    return case["rows"] * case["columns"] * ELEMENT_BYTES[element_of(case)]


def unit_per_element(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    """Slow rungs are built for fp32 alone; the ones that an op picks, for every element."""
    if not variant.shipped and element_of(case) != "fp32":
        return ()
    return (variant.unit(capability, element=element_of(case)),)

"""`a + b`: the first kernel, and the size from which a GPU pays."""

from cuda_cookbook.core.recipe import Baseline, Kernels, Lazy, Recipe
from cuda_cookbook.ops.add.variants import VARIANTS
from cuda_cookbook.ops.elements import (
    EDGE_CASES,
    matrix_bytes,
    of_size,
    random_matrix,
    unit_per_element,
)

REFERENCE = "ops.add.reference"


CASES = (
    of_size(24),
    of_size(10, "cpu"),
    of_size(14, "cpu"),
    of_size(17),
    of_size(20),
    of_size(27),
    *EDGE_CASES,
)

RECIPE = Recipe(
    name="add",
    summary="Elementwise sum: the first kernel, and the size from which a GPU pays.",
    cases=CASES,
    inputs=Lazy(REFERENCE, "inputs"),
    reference=Lazy(REFERENCE, "add"),
    yardstick=Lazy(REFERENCE, "add"),
    flops=lambda case: case["rows"] * case["columns"],
    bytes=lambda case: 3 * matrix_bytes(case),
    precision=lambda case: "fp32",
    baselines=(
        Baseline("torch", Lazy(REFERENCE, "add")),
        Baseline("cpu", Lazy(REFERENCE, "add"), ("cuda",), ("sizes",), rival=False, on_host=True),
        Baseline(
            "with-transfer",
            Lazy(REFERENCE, "add_with_transfer"),
            ("cuda",),
            ("sizes",),
            rival=False,
            on_host=True,
        ),
    ),
    random_config=random_matrix,
    takes_infinities=True,
    exact=True,
    kernels=Kernels(VARIANTS, unit_per_element, Lazy("ops.add.op", "bind")),
)

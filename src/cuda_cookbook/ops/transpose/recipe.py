"""`x.T.contiguous()`: coalescing and bank conflicts, with no arithmetic in the way."""

from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe
from cuda_cookbook.ops.elements import (
    EDGE_CASES,
    matrix_bytes,
    random_matrix,
    unit_per_element,
)
from cuda_cookbook.ops.transpose.variants import VARIANTS

TWIN = Lazy("ops.transpose.reference", "transpose")

CASES = (
    Case("8192", {"rows": 8192, "columns": 8192}),
    Case("8192-fp16", {"rows": 8192, "columns": 8192, "element": "fp16"}),
    Case("ragged", {"rows": 4097, "columns": 3001}),
    Case("256", {"rows": 256, "columns": 256}, tags=("cpu",)),
    *EDGE_CASES,
)

RECIPE = Recipe(
    name="transpose",
    summary="A transposed copy: coalescing and bank conflicts, with no arithmetic in the way.",
    cases=CASES,
    inputs=Lazy("ops.transpose.reference", "inputs"),
    reference=TWIN,
    flops=lambda case: 0,
    bytes=lambda case: 2 * matrix_bytes(case),
    precision=lambda case: "fp32",
    baselines=(Baseline("torch", TWIN),),
    random_config=random_matrix,
    takes_infinities=True,
    exact=True,
    contiguous_output=True,
    kernels=Kernels(VARIANTS, unit_per_element, Lazy("ops.transpose.op", "bind")),
)

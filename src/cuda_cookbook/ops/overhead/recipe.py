"""Adding 1 again and again: what a launch costs, and the ways round it."""

from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe
from cuda_cookbook.ops.overhead.variants import VARIANTS

REFERENCE = "ops.overhead.reference"

CASES = (
    Case("10-small-ops", {"length": 1024, "steps": 10}, tags=("cpu",)),
    Case("100-small-ops", {"length": 1024, "steps": 100}, tags=("cpu",)),
    # As empty as a launch can be while it still has a result to check.
    Case("empty-launch", {"length": 1, "steps": 1}, tags=("cpu",)),
    Case("10-large-ops", {"length": 1 << 24, "steps": 10}),
    Case("ragged", {"length": 1027, "steps": 3}, layout="strided", tags=("edge", "cpu")),
)

RECIPE = Recipe(
    name="overhead",
    summary="Adding 1 again and again: what a launch costs, and the ways round it.",
    cases=CASES,
    inputs=lambda case, draw: (draw(case["length"], dtype="fp32"), case["steps"]),
    reference=Lazy(REFERENCE, "eager"),
    flops=lambda case: case["length"] * case["steps"],
    bytes=lambda case: 2 * 4 * case["length"],
    precision=lambda case: "fp32",
    baselines=(
        Baseline("torch", Lazy(REFERENCE, "eager")),
        Baseline("torch-graph", Lazy(REFERENCE, "graphed"), ("cuda",)),
        Baseline("compile", Lazy(REFERENCE, "compiled"), ("cuda",), ("10-small-ops",)),
        Baseline(
            "python-loop",
            Lazy(REFERENCE, "python_loop"),
            timed_on=("10-small-ops",),
            rival=False,
            on_host=True,
        ),
    ),
    host_bound=True,
    kernels=Kernels(
        VARIANTS,
        lambda variant, case, capability: (variant.unit(capability),),
        Lazy("ops.overhead.op", "bind"),
    ),
)

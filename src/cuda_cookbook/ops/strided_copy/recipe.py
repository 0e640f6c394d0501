"""`x[::stride]` as a copy: what it costs when a warp's addresses are not adjacent."""

from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe
from cuda_cookbook.ops.strided_copy.variants import VARIANTS

TWIN = Lazy("ops.strided_copy.reference", "strided_copy")
SPAN = 1 << 25  # floats: several times any L2

CASES = (
    *(
        Case(f"stride-{stride}", {"length": SPAN, "stride": stride}, tags=("profile",))
        for stride in (1, 2, 4, 8, 16, 32, 64)
    ),
    Case("small", {"length": 1 << 16, "stride": 4}, tags=("cpu",)),
    Case("ragged", {"length": 4099, "stride": 3}, layout="offset", tags=("edge", "cpu")),
    Case("empty", {"length": 0, "stride": 2}, tags=("edge", "cpu")),
)


RECIPE = Recipe(
    name="strided-copy",
    summary="A copy of every n-th float: what it costs when a warp's addresses are not adjacent.",
    cases=CASES,
    inputs=Lazy("ops.strided_copy.reference", "inputs"),
    reference=TWIN,
    flops=lambda case: 0,
    # Only the useful bytes count, so the bandwidth shows what the stride wastes.
    bytes=lambda case: 2 * 4 * len(range(0, case["length"], case["stride"])),
    precision=lambda case: "fp32",
    baselines=(Baseline("torch", TWIN),),
    random_config=lambda random: {
        "length": random.randint(1, 100_000),
        "stride": random.randint(1, 64),
    },
    takes_infinities=True,
    exact=True,
    contiguous_output=True,
    kernels=Kernels(
        VARIANTS,
        lambda variant, case, capability: (variant.unit(capability),),
        Lazy("ops.strided_copy.op", "bind"),
    ),
)

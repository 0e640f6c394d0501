"""`a @ b`: from one thread an element to Hopper's tensor cores, beside cuBLAS."""

from random import Random

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe, Value
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.matmul.variants import VARIANTS, Problem, config_for, stored_transposed
from cuda_cookbook.ops.transpose.variants import MORE_ROWS

REFERENCE = "ops.matmul.reference"
ELEMENT_BYTES = {"fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2}


def product(
    name: str, element: str, m: int, n: int, k: int, *tags: str, transposed: str = ""
) -> Case:
    """`transposed` names the operands that lie column by column in memory."""
    config: dict[str, Value] = {"m": m, "n": n, "k": k, "element": element}
    if transposed:
        config["transposed"] = transposed
    kind = {"fp16": ("plain", "half"), "bf16": ("plain", "half"), "fp32": ("plain",), "tf32": ()}
    return Case(name, config, tags=(*kind[element], *tags))


def cube(element: str, side: int, *tags: str) -> Case:
    return product(f"{element}-{side}", element, side, side, side, *tags)


CASES = (
    cube("fp16", 4096),
    cube("bf16", 4096),
    cube("tf32", 4096),
    cube("fp32", 4096),
    cube("fp32", 2048),
    cube("fp16", 8192),
    cube("bf16", 8192),
    cube("fp16", 1024),
    cube("fp16", 3072),
    product("linear", "bf16", 8192, 3072, 768, transposed="b"),  # GPT-2's first MLP layer
    # As in the weight gradient of a narrow layer.
    product("fp16-deep", "fp16", 128, 128, 1 << 16),
    product("fp32-deep", "fp32", 64, 64, 4096),
    cube("fp32", 128, "cpu"),
    product("k=0", "fp32", 5, 7, 0, "edge", "cpu"),
    product("no-rows", "fp16", 0, 8, 8, "edge"),
    product("fp32-ragged", "fp32", 131, 257, 77, "edge", "cpu"),
    product("tf32-ragged", "tf32", 131, 257, 77, "edge"),
    product("fp16-ragged", "fp16", 131, 257, 77, "edge"),
    product("deep-ragged", "bf16", 70, 133, 5001, "edge"),
    product("one-row", "fp16", 1, 520, 328, "edge"),
    product("many-tiles", "fp16", 4360, 2312, 136, "edge"),
    product("192-wide-tiles", "fp16", 3000, 3064, 72, "edge"),
    product("128-wide-tiles", "fp16", 1270, 1528, 456, "edge"),
    product("a-transposed", "fp16", 264, 328, 200, "edge", transposed="a"),
    product("bf16-ragged", "bf16", 131, 257, 77, "edge"),
    product("fp16-both-transposed", "fp16", 264, 328, 200, "edge", transposed="ab"),
    product("bf16-both-transposed", "bf16", 264, 328, 200, "edge", transposed="ab"),
)


def random_config(random: Random) -> dict[str, Value]:
    # Enough outputs that the yardstick's largest error is no matter of luck.
    sizes = {"m": random.randint(8, 400), "n": random.randint(8, 600), "k": random.randint(1, 600)}
    return {**sizes, "element": random.choice(["fp32", "fp16", "bf16"])}


def units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    element = case["element"]
    if variant.needs == "wgmma" and not variant.shipped and element != "fp16":
        return ()  # each further type would be another build of every rung
    a_transposed, b_transposed = (
        (name in case.get("transposed", "")) != (case.layout == "transposed") for name in "ab"
    )
    problem = Problem(case["m"], case["n"], case["k"], element, a_transposed, b_transposed)
    own = variant.units(capability, config_for, problem)
    if not own or stored_transposed(variant, problem) == (a_transposed, b_transposed):
        return own
    return *own, MORE_ROWS.unit(capability, element=element.replace("tf32", "fp32"))


def bytes_moved(case: Case) -> int:
    m, n, k = case["m"], case["n"], case["k"]
    return (m * k + k * n + m * n) * ELEMENT_BYTES[case["element"]]


RECIPE = Recipe(
    name="matmul",
    summary="Matrix product, from one thread an element to Hopper's tensor cores, beside cuBLAS.",
    cases=CASES,
    inputs=Lazy(REFERENCE, "inputs"),
    reference=Lazy(REFERENCE, "reference"),
    yardstick=Lazy(REFERENCE, "yardstick"),
    yardstick_adds_in_order=True,
    flops=lambda case: 2 * case["m"] * case["n"] * case["k"],
    bytes=bytes_moved,
    precision=lambda case: case["element"],
    baselines=(Baseline("torch", Lazy(REFERENCE, "library")),),
    random_config=random_config,
    candidate_cases=("plain",),
    kernels=Kernels(VARIANTS, units, Lazy("ops.matmul.op", "bind")),
)

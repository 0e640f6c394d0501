"""Softmax along the rows of a matrix."""

from random import Random

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Case, Kernels, Lazy, Recipe, Value
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.elements import ELEMENT_BYTES, matrix_bytes
from cuda_cookbook.ops.peers import pytorch_and_peers
from cuda_cookbook.ops.softmax.variants import VARIANTS, Problem, config_for

REFERENCE = "ops.softmax.reference"


def _case(
    name: str, rows: int, columns: int, *tags: str, layout: str = "contiguous", **more: Value
) -> Case:
    config = {"rows": rows, "columns": columns, "element": "bf16", **more}
    return Case(name, config, layout=layout, tags=tags)


CASES = (
    _case("8192", 16384, 8192),
    _case("131072", 512, 131072),
    _case("small", 96, 1000, "cpu"),
    _case("one", 1, 1, "edge", "cpu"),
    _case("narrow", 1001, 5, "edge", "cpu"),
    _case("offset", 33, 4099, "edge", layout="offset"),
    _case("strided", 70, 384, "edge", "cpu", layout="strided"),
    _case("gpt2", 9, 50257, "edge"),
    _case("fp16", 77, 131, "edge", element="fp16"),
    _case("short-ragged", 1001, 317, "edge"),
    _case("fp32-longest", 3, 300_001, "edge", element="fp32"),
    _case("train", 130, 1000, "edge", "cpu", train=True),
    _case("train-longest", 3, 262_147, "edge", train=True),
)


def random_config(random: Random) -> dict[str, Value]:
    return {
        "rows": random.randint(1, 100),
        "columns": round(2 ** random.uniform(0, 16)),
        "element": random.choice(list(ELEMENT_BYTES)),
        "train": random.random() < 0.5,
    }


def units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    element = case.get("element", "fp32")
    problem = Problem(element, element, case["columns"], case.get("train", False))
    return variant.units(capability, config_for, problem)


RECIPE = Recipe(
    name="softmax",
    summary="The ladder of reductions, from a thread for each row to a cluster of blocks.",
    cases=CASES,
    inputs=Lazy(REFERENCE, "inputs"),
    reference=Lazy(REFERENCE, "reference"),
    yardstick=Lazy(REFERENCE, "yardstick"),
    # A comparison, a subtraction, an exponential, a sum and a product; four more on the way back.
    flops=lambda case: case["rows"] * case["columns"] * (9 if case.get("train") else 5),
    bytes=lambda case: (4 if case.get("train") else 2) * matrix_bytes(case),
    precision=lambda case: "fp32",
    baselines=pytorch_and_peers(REFERENCE),
    random_config=random_config,
    takes_infinities=True,
    kernels=Kernels(VARIANTS, units, Lazy("ops.softmax.op", "bind")),
)

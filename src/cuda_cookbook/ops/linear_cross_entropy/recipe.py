"""A language model's last layer and its loss."""

from random import Random

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Case, Kernels, Lazy, Recipe, Value
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.cross_entropy.recipe import random_options
from cuda_cookbook.ops.elements import ELEMENT_BYTES, element_of
from cuda_cookbook.ops.linear_cross_entropy.variants import VARIANTS, config_for
from cuda_cookbook.ops.peers import pytorch_and_peers

REFERENCE = "ops.linear_cross_entropy.reference"


def _case(name: str, rows: int, dim: int, classes: int, *tags: str, **more: Value) -> Case:
    config = {"rows": rows, "dim": dim, "columns": classes, "element": "bf16", **more}
    return Case(name, config, tags=tags)


CASES = (
    _case("tinyllama-train", 8192, 2048, 32000, train=True, unscaled=True),
    _case("gpt2", 2048, 768, 50257),
    _case("small", 96, 32, 200, "cpu"),
    _case("one", 1, 1, 1, "edge", "cpu"),
    _case("each", 700, 24, 131, "edge", "cpu", reduction="none", ignored=True),
    _case("chunks", 1300, 40, 1001, "edge", "cpu", element="fp32", train=True, ignored=True),
    _case("recomputed", 1300, 64, 1000, "edge", train=True, reduction="none", smoothed=True),
    _case("odd", 77, 64, 1001, "edge", train=True),
    _case("odd-unscaled", 77, 64, 1001, "edge", train=True, unscaled=True),
    _case("fp16", 600, 64, 50257, "edge", element="fp16", train=True),
)


def random_config(random: Random) -> dict[str, Value]:
    return {
        "rows": random.randint(1, 1200),
        "dim": random.randint(1, 100),
        "columns": round(2 ** random.uniform(0, 13)),
        **random_options(random),
    }


def _units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    return variant.units(capability, config_for, element_of(case))


def _bytes(case: Case) -> int:
    """Of the two factors, and as much again for their gradients."""
    elements = (case["rows"] + case["columns"]) * case["dim"]
    return (2 if case.get("train") else 1) * elements * ELEMENT_BYTES[element_of(case)]


RECIPE = Recipe(
    name="linear-cross-entropy",
    summary="A language model's last layer and loss, without ever holding all the logits.",
    cases=CASES,
    inputs=Lazy(REFERENCE, "inputs"),
    reference=Lazy(REFERENCE, "reference"),
    yardstick=Lazy(REFERENCE, "yardstick"),
    flops=lambda case: (
        (6 if case.get("train") else 2) * case["rows"] * case["dim"] * case["columns"]
    ),
    bytes=_bytes,
    precision=element_of,
    baselines=pytorch_and_peers(REFERENCE, ("tinyllama-train",)),
    random_config=random_config,
    candidate_cases=("gpt2", "cpu", "edge"),  # the starters have no backward pass
    kernels=Kernels(VARIANTS, _units, Lazy("ops.linear_cross_entropy.op", "bind")),
)

"""The gate of a transformer's MLP, `silu(gate) * up`, and its sibling with GELU."""

from dataclasses import replace
from random import Random

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe, Value
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.elements import element_of, matrix_bytes, random_matrix
from cuda_cookbook.ops.swiglu.variants import VARIANTS

REFERENCE = "ops.swiglu.reference"
LLAMA = ("llama-train", "llama-forward")


def gates(name: str, element: str, rows: int, columns: int, *tags: str, **form: Value) -> Case:
    """`train` adds the backward pass. `gelu` is the `approximate` of a GELU in place of SiLU."""
    config = {"rows": rows, "columns": columns, "element": element, **form}
    return Case(name, config, tags=tags if form else (*tags, "forward"))


CASES = (
    gates("llama-train", "bf16", 16384, 14336, train=True),
    gates("llama-forward", "bf16", 4096, 14336, "profile"),
    gates("small-train", "fp32", 96, 512, "cpu", train=True),
    gates("empty", "fp32", 3, 0, "edge", "cpu"),
    gates("one", "fp32", 1, 1, "edge", "cpu"),
    gates("ragged", "fp32", 33, 131, "edge", "cpu"),
    gates("ragged-train", "bf16", 77, 1031, "edge", train=True),
    gates("gelu", "fp32", 33, 132, "edge", "cpu", train=True, gelu="none"),
    gates("tanh-gelu", "bf16", 33, 136, "edge", train=True, gelu="tanh"),
    replace(gates("halves", "bf16", 70_000, 24, "edge", train=True), layout="strided"),
    replace(gates("ragged-halves", "fp16", 77, 131, "edge", train=True), layout="strided"),
    replace(gates("offset", "bf16", 16, 256, "edge"), layout="offset"),
)


def random_config(random: Random) -> dict[str, Value]:
    gelu = random.choice(["", "", "none", "tanh"])
    return random_matrix(random) | {"train": random.random() < 0.7, "gelu": gelu}


def units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    if not variant.shipped and element_of(case) != "bf16":
        return ()
    return (variant.unit(capability, element=element_of(case)),)


RECIPE = Recipe(
    name="swiglu",
    summary="The gate of a transformer's MLP, with each pass in one kernel.",
    cases=CASES,
    inputs=Lazy(REFERENCE, "inputs"),
    reference=Lazy(REFERENCE, "reference"),
    yardstick=Lazy(REFERENCE, "yardstick"),
    flops=lambda case: case["rows"] * case["columns"] * (16 if case.get("train") else 5),
    bytes=lambda case: (8 if case.get("train") else 3) * matrix_bytes(case),
    precision=lambda case: "fp32",
    baselines=(
        Baseline("torch", Lazy(REFERENCE, "eager")),
        Baseline("compile", Lazy(REFERENCE, "compiled"), ("cuda",), LLAMA),
        Baseline("liger", Lazy(REFERENCE, "liger"), ("cuda",), LLAMA),
    ),
    random_config=random_config,
    candidate_cases=("forward",),
    kernels=Kernels(VARIANTS, units, Lazy("ops.swiglu.op", "bind")),
)

"""The first half of a gated MLP: two products and their gate, in one kernel."""

from dataclasses import replace
from random import Random

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe, Value
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.elements import ELEMENT_BYTES
from cuda_cookbook.ops.linear_swiglu.variants import VARIANTS, Problem, config_for
from cuda_cookbook.ops.swiglu.variants import VECTOR_LOADS as GATE

REFERENCE = "ops.linear_swiglu.reference"
MODELS = ("llama-forward", "qwen-train")


def layer(name: str, element: str, m: int, n: int, k: int, *tags: str, train: bool = False) -> Case:
    """x is m × k, and each weight n × k. `train` adds the backward pass."""
    config: dict[str, Value] = {"m": m, "n": n, "k": k, "element": element, "train": train}
    return Case(name, config, tags=tags if train else (*tags, "forward"))


CASES = (
    layer("llama-forward", "bf16", 8192, 14336, 4096),
    layer("qwen-train", "bf16", 16384, 4864, 896, train=True),
    layer("small", "bf16", 96, 136, 128, "cpu"),
    layer("k=0", "bf16", 5, 8, 0, "edge", "cpu"),
    layer("no-rows", "bf16", 0, 8, 8, "edge"),
    layer("one-row", "fp16", 1, 520, 328, "edge"),
    layer("ragged", "bf16", 131, 257, 77, "edge"),
    layer("ragged-train", "fp16", 67, 133, 45, "edge", "cpu", train=True),
    # Each block takes several tiles, whose sums have fewer steps than they have panels to send.
    layer("short-sums", "bf16", 2900, 2312, 40, "edge"),
    layer("short-sums-train", "bf16", 2900, 2312, 200, "edge", train=True),
    layer("many-tiles-train", "fp16", 4360, 1160, 520, "edge", train=True),
    replace(layer("strided", "bf16", 264, 328, 200, "edge"), layout="strided"),
)


def random_config(random: Random) -> dict[str, Value]:
    sizes = {"m": random.randint(8, 400), "n": random.randint(8, 600), "k": random.randint(8, 600)}
    return {**sizes, "element": random.choice(["fp16", "bf16"]), "train": random.random() < 0.5}


def units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    element = case["element"]
    if not variant.shipped and element != "bf16":
        return ()
    own = variant.units(capability, config_for, Problem(case["m"], case["n"], case["k"], element))
    return (*own, GATE.unit(capability, element=element)) if own and case.get("train") else own


def bytes_moved(case: Case) -> int:
    """With `train`, each tensor has a gradient of its size."""
    m, n, k = case["m"], case["n"], case["k"]
    once = (m * k + 2 * n * k + m * n) * ELEMENT_BYTES[case["element"]]
    return 2 * once if case.get("train") else once


RECIPE = Recipe(
    name="linear-swiglu",
    summary="Two products and their gate in one kernel: the epilogue of our Hopper matmul.",
    cases=CASES,
    inputs=Lazy(REFERENCE, "inputs"),
    reference=Lazy(REFERENCE, "reference"),
    yardstick=Lazy(REFERENCE, "yardstick"),
    flops=lambda case: (12 if case.get("train") else 4) * case["m"] * case["n"] * case["k"],
    bytes=bytes_moved,
    precision=lambda case: case["element"],
    baselines=(
        Baseline("torch", Lazy(REFERENCE, "reference")),
        Baseline("compile", Lazy(REFERENCE, "compiled"), ("cuda",), MODELS),
        Baseline("liger", Lazy(REFERENCE, "liger"), ("cuda",), MODELS),
        Baseline("quack", Lazy(REFERENCE, "quack"), ("cuda",), MODELS[:1]),
    ),
    random_config=random_config,
    candidate_cases=("forward",),
    kernels=Kernels(VARIANTS, units, Lazy("ops.linear_swiglu.op", "bind")),
)

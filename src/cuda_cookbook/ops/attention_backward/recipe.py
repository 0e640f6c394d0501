"""The `attention-backward` recipe: a forward and a backward pass, which give dQ, dK and dV."""

from dataclasses import replace
from functools import partial
from random import Random

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe, Value, selects
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.attention import cases as forward_cases
from cuda_cookbook.ops.attention import recipe as attention
from cuda_cookbook.ops.attention.cases import (
    Features,
    drawn_cases,
    flops,
    further_edge,
    moved_bytes,
    row,
)
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL, PORTABLE
from cuda_cookbook.ops.attention.variants import config_for as forward_config
from cuda_cookbook.ops.attention_backward.variants import VARIANTS, config_for

_REFERENCE = "ops.attention_backward.reference"
# A choice of attention's own cases, and some that are awkward only on the way back.
_STANDARD = ("s512", "gpt2", "s4096-d128-causal")
_OTHERS = ("s512-padded", "bert-large", "llama3-8b", "edge", "cpu", forward_cases.ROWS)


def _edge(name: str, seq: int, dim: int, **features: Value) -> Case:
    return Case(name, {"batch": 2, "heads": 4, "seq": seq, "dim": dim, **features}, tags=("edge",))


_EDGES = (
    _edge("unseen-keys", 130, 128, keys=700, causal=True),
    _edge("long-queries", 700, 64, keys=130, causal=True),
    _edge("one-group", 333, 80, kv_heads=1, causal=True),
    _edge("padded-groups", 333, 64, kv_heads=2, mask="scattered"),
    _edge("gradient-of-a-sum", 200, 64, broadcast_gradient=True),
)

_ROWS = (
    row("grouped-d128", (2, 32, 4096, 128), kv_heads=8, causal=True),
    row("grouped-d64", (4, 14, 4096, 64), kv_heads=2, causal=True),
    row("learned-bias", (32, 12, 512, 64), mask="learned", mask_gradient=True),
)

# With `mask_gradient`, the gradient of an additive mask is a fourth result.
_FURTHER_EDGES = (
    further_edge("few-groups", (1, 7, 1100, 64), dtype="bf16", kv_heads=1, causal=True),
    further_edge("learned-ragged", (3, 2, 333, 64), keys=77, mask="learned", mask_gradient=True),
    further_edge("learned-infinities", (2, 4, 200, 64), mask="bias", mask_gradient=True),
    further_edge("learned-by-key", (2, 4, 333, 64), mask="key-bias", mask_gradient=True),
)
_FURTHER_FEATURES: tuple[Features, ...] = (
    *forward_cases.FURTHER_FEATURES,
    {"dim": 64, "dtype": "bf16", "mask": "learned", "mask_gradient": True},
    {"dim": 128, "dtype": "bf16", "mask": "bias", "mask_gradient": True},
)

# Under large logits only the few rows with a near tie have a gradient, and so set the tolerance.
FEWEST_RANDOM_ROWS = 4096


def all_cases(params: Params) -> tuple[Case, ...]:
    forward = forward_cases.all_cases(params)
    # None is a "grid" case here: the fixed tolerance is for the output, not for gradients.
    standard = (replace(case, tags=("standard",)) for case in forward if case.name in _STANDARD)
    drawn = drawn_cases(params, _FURTHER_FEATURES, _random_further)
    redrawn = {case.name for case in drawn}
    others = (case for case in forward if selects(_OTHERS, case) and case.name not in redrawn)
    return (*standard, *others, *_EDGES, *_ROWS, *_FURTHER_EDGES, *drawn)


def random_config(random: Random) -> dict[str, Value]:
    return with_enough_rows(forward_cases.random_config(random))


def _random_further(random: Random, features: Features) -> dict[str, Value]:
    return with_enough_rows(forward_cases.random_further(random, features))


def with_enough_rows(config: dict[str, Value]) -> dict[str, Value]:
    rows_per_sequence = int(config["heads"]) * int(config["seq"])
    fewest_sequences = -(-FEWEST_RANDOM_ROWS // rows_per_sequence)
    return config | {"batch": max(int(config["batch"]), fewest_sequences)}


def problem_of(case: Case) -> Problem:
    problem = attention.problem_of(case)
    is_of_halves = case.get("mask") in ("finfo-min", "learned")
    return problem._replace(
        training=True,
        mask_gradient=bool(case.get("mask_gradient")),
        mask_is_aligned=is_of_halves and problem.keys % 8 == 0,
    )


def _units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    problem = problem_of(case)
    first = HOPPER_KERNEL if variant.needs == "wgmma" else PORTABLE
    forward = first.units(capability, forward_config, problem)
    backward = variant.units(capability, config_for, problem)
    return forward + backward if forward and backward else ()


def _with_backward(baseline: Baseline) -> Baseline:
    both_passes = Lazy("ops.attention.baselines", "with_backward")
    return replace(baseline, run=partial(both_passes, baseline.run))


RECIPE = Recipe(
    name="attention-backward",
    summary="Attention for training: the forward pass, then the gradients of Q, K and V.",
    cases=all_cases,
    inputs=Lazy(_REFERENCE, "inputs"),
    reference=Lazy(_REFERENCE, "reference"),
    yardstick=Lazy(_REFERENCE, "yardstick"),
    # The forward pass's two products, and five more of the same size.
    flops=lambda case: 3.5 * flops(case),
    # The backward pass reads Q, K, V, the output and its gradient, and writes three gradients.
    bytes=lambda case: 3 * moved_bytes(case),
    precision=attention.RECIPE.precision,
    random_config=random_config,
    repeatable=False,  # outside deterministic mode, the parts of dQ are added in any order
    baselines=tuple(map(_with_backward, attention.RECIPE.all_baselines())),
    kernels=Kernels(VARIANTS, _units, Lazy("ops.attention_backward.contender", "bind")),
)

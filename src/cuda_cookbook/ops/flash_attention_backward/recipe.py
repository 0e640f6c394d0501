"""The `flash-attention-backward` recipe: a forward and a backward pass of `flash-attention`."""

from dataclasses import replace
from functools import partial
from random import Random

from cuda_cookbook.core.cards import Capability, Card
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe, Value
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.attention.variants import config_for as forward_config
from cuda_cookbook.ops.attention_backward.recipe import FEWEST_RANDOM_ROWS, with_enough_rows
from cuda_cookbook.ops.attention_backward.variants import choose, config_for
from cuda_cookbook.ops.flash_attention import cases
from cuda_cookbook.ops.flash_attention import recipe as forward
from cuda_cookbook.ops.flash_attention.variants import kernel_of
from cuda_cookbook.ops.flash_attention_backward.variants import VARIANTS

_REFERENCE = "ops.flash_attention_backward.reference"

_EDGES = (
    cases.edge("unseen-keys", (2, 4, 130, 64), keys=900, left=100, causal=True),
    cases.edge("one-group", (1, 7, 1500, 64), kv_heads=1, longest=600, causal=True),
    cases.edge("gradient-of-a-sum", (1, 4, 700, 64), longest=300, broadcast_gradient=True),
    cases.edge("through-lse", (1, 4, 900, 64), **cases.EVERYTHING, longest=300, after=9, lse=True),
)


def random_config(random: Random) -> dict[str, Value]:
    config = cases.random_config(random)
    if "longest" not in config:
        return with_enough_rows(config)
    rows = max(int(config["seq"]), FEWEST_RANDOM_ROWS // int(config["heads"]))
    # A document costs the reference a round of launches.
    return config | {"seq": rows, "longest": max(int(config["longest"]), rows // 50)}


def _units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    problem = forward.problem_of(case)._replace(training=True)
    first = kernel_of(variant).units(capability, forward_config, problem)
    card = Card.of(capability, portable=variant.needs != "wgmma")
    second = choose(problem, card).units(capability, config_for, problem)
    return first + second if first and second else ()


def _with_backward(baseline: Baseline) -> Baseline:
    both_passes = Lazy("ops.flash_attention_backward.training", "both_passes")
    return replace(baseline, run=partial(both_passes, baseline.run))


RECIPE = Recipe(
    name="flash-attention-backward",
    summary="Packed, windowed and capped attention for training: both passes.",
    cases=(*cases.CASES, *_EDGES),
    inputs=Lazy(_REFERENCE, "inputs"),
    reference=Lazy(_REFERENCE, "reference"),
    yardstick=Lazy(_REFERENCE, "yardstick"),
    # The forward pass's two products, and five more of the same size.
    flops=lambda case: 3.5 * cases.flops(case),
    # The backward pass reads Q, K, V, the output and its gradient, and writes three gradients.
    bytes=lambda case: 3 * cases.moved_bytes(case),
    precision=forward.RECIPE.precision,
    random_config=random_config,
    repeatable=False,  # outside deterministic mode, the parts of dQ are added in any order
    baselines=tuple(map(_with_backward, forward.RECIPE.all_baselines())),
    kernels=Kernels(VARIANTS, _units, Lazy("ops.flash_attention_backward.contender", "bind")),
)

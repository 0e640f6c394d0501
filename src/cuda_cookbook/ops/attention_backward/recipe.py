"""The `attention-backward` recipe: a forward and a backward pass, which give dQ, dK and dV."""

from dataclasses import replace
from functools import partial

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.attention import recipe as attention
from cuda_cookbook.ops.attention.config import flops, moved_bytes
from cuda_cookbook.ops.attention.variants import HOPPER_KERNEL
from cuda_cookbook.ops.attention.variants import config_for as forward_config
from cuda_cookbook.ops.attention_backward.cases import all_cases, random_config
from cuda_cookbook.ops.attention_backward.variants import VARIANTS, config_for

_REFERENCE = "ops.attention_backward.reference"


def _units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    problem = attention.problem_of(case)
    forward = HOPPER_KERNEL.units(capability, forward_config, problem)
    backward = variant.units(capability, config_for, problem)
    return forward + backward if forward and backward else ()


def _with_backward(baseline: Baseline) -> Baseline:
    return replace(baseline, run=partial(Lazy("ops.baselines", "through_autograd"), baseline.run))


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
    kernels=Kernels(VARIANTS, _units, Lazy("ops.attention_backward.op", "bind")),
)

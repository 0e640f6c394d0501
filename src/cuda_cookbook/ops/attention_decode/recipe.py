"""The `attention-decode` recipe: attention for a few queries against many keys."""

from dataclasses import replace

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.attention import variants as prefill
from cuda_cookbook.ops.attention.cases import flops, moved_bytes, sizes_of
from cuda_cookbook.ops.attention.recipe import problem_of
from cuda_cookbook.ops.attention_decode import variants
from cuda_cookbook.ops.attention_decode.cases import CASES, random_config

# Declared here, since attention's own variants import ours.
PREFILL = replace(
    prefill.PORTABLE,
    name="prefill",
    idea="The kernel for long queries: a block for each query head walks all of its keys.",
    parent=None,
    timed_on=variants.FOLDED.timed_on,
    shipped=False,
)


def _units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    if variant.source == PREFILL.source:
        return prefill.PORTABLE.units(capability, prefill.config_for, problem_of(case))
    return variant.units(capability, variants.config_for, problem_of(case))


_BASELINES = "ops.attention.baselines"

RECIPE = Recipe(
    name="attention-decode",
    summary="Attention for generation: a few queries against a long cache of keys.",
    cases=CASES,
    inputs=Lazy("ops.attention.reference", "inputs"),
    reference=Lazy("ops.attention_decode.reference", "reference"),
    yardstick=Lazy("ops.attention_decode.reference", "yardstick"),
    flops=flops,
    bytes=moved_bytes,
    precision=lambda case: sizes_of(case).element,
    random_config=random_config,
    # SDPA's efficient backend takes no grouped heads.
    baselines=(
        Baseline("sdpa-cudnn", Lazy(_BASELINES, "cudnn"), ("cuda",)),
        Baseline("sdpa-flash", Lazy(_BASELINES, "flash")),
    ),
    kernels=Kernels((PREFILL, *variants.VARIANTS), _units, Lazy("ops.attention_decode.op", "bind")),
)

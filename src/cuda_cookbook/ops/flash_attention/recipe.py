"""The `flash-attention` recipe: attention within windows and packed documents, perhaps capped."""

from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe
from cuda_cookbook.core.variant import Unit, Variant
from cuda_cookbook.ops.attention.cases import ROWS, sizes_of, value_dim_of
from cuda_cookbook.ops.attention.problem import Problem, band_of
from cuda_cookbook.ops.attention.variants import config_for
from cuda_cookbook.ops.flash_attention.cases import (
    CASES,
    flops,
    is_packed,
    lengths_of,
    moved_bytes,
    random_config,
    rows_of,
    window_of,
)
from cuda_cookbook.ops.flash_attention.variants import VARIANTS, kernel_of

_REFERENCE, _BASELINES = "ops.flash_attention.reference", "ops.flash_attention.baselines"


def problem_of(case: Case) -> Problem:
    p, packed, rows = sizes_of(case), is_packed(case), rows_of(case)
    dim, value_dim = (size + -size % 8 for size in (p.dim, value_dim_of(case)))
    causal, windowed = band_of(*rows, *window_of(case), packed)
    longest = max(map(max, lengths_of(case)))
    return Problem(
        1 if packed else p.batch,
        p.heads,
        p.kv_heads,
        *rows,
        dim,
        p.element,
        causal,
        value_dim=0 if value_dim == dim else value_dim,
        windowed=windowed,
        packed=packed,
        capped=bool(case.get("cap")),
        dropout=bool(case.get("dropout")),
        sinks=bool(case.get("sinks")),
        lse=bool(case.get("lse")),
        longest=1 << (longest - 1).bit_length() if packed else 0,
    )


def _units(variant: Variant, case: Case, capability: Capability) -> tuple[Unit, ...]:
    """A lower rung takes only the cases that need the same units as those it is timed on."""

    def units(case: Case) -> tuple[Unit, ...]:
        return kernel_of(variant).units(capability, config_for, problem_of(case))

    timed = (known for known in CASES if known.name in (variant.timed_on or ()))
    return units(case) if variant.shipped or units(case) in map(units, timed) else ()


def _baselines() -> tuple[Baseline, ...]:
    # A mask for 16,384 tokens is several times slower than the others, which compile for each case.
    masked = Baseline("sdpa-mask", Lazy(_BASELINES, "sdpa"), timed_on=("cpu",))
    flex = Baseline("flex", Lazy(_BASELINES, "flex"), ("cuda",), timed_on=(ROWS,))
    fourth = Baseline("flash-attn-4", Lazy(_BASELINES, "flash_attn_4"), ("cuda",), timed_on=(ROWS,))
    return (masked, flex, fourth)


RECIPE = Recipe(
    name="flash-attention",
    summary="Attention as models use it, forward: packed documents, sliding windows and a cap.",
    cases=CASES,
    inputs=Lazy(_REFERENCE, "inputs"),
    reference=Lazy(_REFERENCE, "reference"),
    yardstick=Lazy(_REFERENCE, "yardstick"),
    flops=flops,
    bytes=moved_bytes,
    precision=lambda case: sizes_of(case).element,
    random_config=random_config,
    baselines=_baselines(),
    kernels=Kernels(VARIANTS, _units, Lazy("ops.flash_attention.contender", "bind")),
)

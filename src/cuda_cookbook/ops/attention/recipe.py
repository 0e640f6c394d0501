"""The `attention` recipe: softmax(Q Kᵀ × scale + mask) V."""

from cuda_cookbook.core.recipe import Baseline, Case, Kernels, Lazy, Recipe
from cuda_cookbook.ops.attention.cases import (
    ADDITIVE_MASKS,
    ROWS,
    all_cases,
    flops,
    moved_bytes,
    random_config,
    sizes_of,
    value_dim_of,
)
from cuda_cookbook.ops.attention.installed import has_flash_attn
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.ops.attention.variants import VARIANTS, config_for


def problem_of(case: Case) -> Problem:
    sizes, mask = sizes_of(case), case.get("mask")
    kind = MaskKind.NONE if mask is None else MaskKind.GENERAL
    is_additive = mask in ADDITIVE_MASKS
    if mask in ("padding", "scattered") or (mask and not is_additive and sizes.queries == 1):
        kind = MaskKind.KEYS
    return Problem(
        *sizes,
        mask=kind,
        is_additive=is_additive,
        value_dim=0 if value_dim_of(case) == sizes.dim else value_dim_of(case),
        dropout=bool(case.get("dropout")),
    )


def _baselines() -> tuple[Baseline, ...]:
    module, gpu = "ops.attention.baselines", ("cuda",)
    # These compile for seconds for each case, in each worker.
    few = ("s512", "s4096-d128-causal", ROWS)
    found = [
        Baseline("sdpa-cudnn", Lazy(module, "cudnn"), gpu),
        Baseline("sdpa-flash", Lazy(module, "flash")),
        Baseline("sdpa-efficient", Lazy(module, "efficient"), gpu),
        # It stores every score: slow, and tens of gigabytes on the long cases.
        Baseline("sdpa-math", Lazy(module, "math"), timed_on=("s512", "cpu")),
        # One of the above again, without the host time that forcing a backend adds.
        Baseline("sdpa", Lazy(module, "default"), gpu, timed_on=("s512",), rival=False),
        Baseline("flex", Lazy(module, "flex"), gpu, timed_on=few),
    ]
    if has_flash_attn():
        found.append(Baseline("flash-attn", Lazy(module, "flash_attn"), gpu))
    # Declared even where it is missing, so that its published receipts stay fresh there.
    found.append(Baseline("flash-attn-4", Lazy(module, "flash_attn_4"), gpu, timed_on=few))
    return tuple(found)


RECIPE = Recipe(
    name="attention",
    summary="Scaled dot-product attention, forward: softmax(Q Kᵀ × scale + mask) V.",
    cases=all_cases,
    inputs=Lazy("ops.attention.reference", "inputs"),
    reference=Lazy("ops.attention.reference", "reference"),
    yardstick=Lazy("ops.attention.reference", "yardstick"),
    flops=flops,
    bytes=moved_bytes,
    precision=lambda case: sizes_of(case).element,
    random_config=random_config,
    baselines=_baselines(),
    kernels=Kernels(
        VARIANTS,
        lambda variant, case, capability: variant.units(capability, config_for, problem_of(case)),
        Lazy("ops.attention.contender", "bind"),
    ),
)

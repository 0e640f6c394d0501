import pytest
import torch

from cuda_cookbook.build.builder import build
from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.attention.op import bind
from cuda_cookbook.ops.attention.problem import MaskKind, Problem
from cuda_cookbook.ops.attention.reference import reference
from cuda_cookbook.ops.attention.variants import (
    NAIVE,
    PORTABLE,
    VARIANTS,
    choose,
    config_for,
)

BY_NAME = {variant.name: variant for variant in VARIANTS}
RUNGS = [
    pytest.param(v, id=v.name, marks=[pytest.mark.hopper] if v.needs == "wgmma" else [])
    for v in VARIANTS
]


@pytest.mark.parametrize(
    ("capability", "forced", "name"),
    [
        ((9, 0), False, "hopper"),
        ((9, 0), True, "portable"),
        ((8, 0), False, "portable"),
        ((8, 9), False, "portable"),
        ((12, 0), False, "portable"),
    ],
)
def test_each_card_gets_its_kernel(capability, forced, name):
    assert choose(Problem(1, 1, 1, 8, 8, 64), Card.of(capability, portable=forced)) is BY_NAME[name]


def test_no_rung_runs_on_a_card_before_ampere():
    assert not any(variant.runs_on((7, 5)) for variant in VARIANTS)


def test_every_catalogue_entry_is_an_ablation_of_one_thing():
    entries = [variant for variant in VARIANTS if variant.catalogue]
    assert len({variant.catalogue for variant in entries}) == 5
    for child in entries:
        parent = BY_NAME[child.parent]
        switches = child.config.items() - parent.config.items()
        assert len(switches) + (child.source != parent.source) == 1, child.name


def test_hoppers_first_rung_starts_from_its_parents_tiles_and_registers():
    tma = BY_NAME["tma"].config
    parent = BY_NAME[BY_NAME["tma"].parent].config
    assert tma["queries_in_registers"] == parent["query_in_registers"]
    assert tma["key_tile"] == parent["key_tile"]
    assert 4 * tma["consumers"] == parent["warps"] * parent["row_blocks"]


@pytest.mark.parametrize(("dim", "mask"), [(64, MaskKind.NONE), (128, MaskKind.KEYS)])
def test_the_portable_kernel_builds_for_the_l4_without_spills(dim, mask):
    (unit,) = PORTABLE.units((8, 9), config_for, Problem(32, 8, 8, 512, 512, dim, mask=mask))
    (compiled,) = build([unit])[unit].kernels
    assert compiled.spill_bytes == 0


@pytest.mark.gpu
@pytest.mark.parametrize("variant", RUNGS)
def test_every_rung_takes_any_length(qkv, variant):
    for queries, keys in [(1, 1), (77, 77), (197, 130), (512, 512), (1000, 1000)]:
        inputs = qkv(2, 3, queries, keys=keys)
        out = bind(variant)(*inputs).double()
        torch.testing.assert_close(out, reference(*inputs), atol=2e-3, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("variant", RUNGS)
def test_a_repeated_call_reads_its_own_tensors_and_options(qkv, variant):
    run = bind(variant)
    q, k, v = qkv(2, 3, 197)
    for *inputs, scale in [
        (q, k, v, None),
        (v, q, k, None),
        (q, k, v, 0.05),
        (k, v, q, 0.05),
        (v, k, q, 0.05),
    ]:
        out = run(*inputs, scale=scale).double()
        torch.testing.assert_close(out, reference(*inputs, scale=scale), atol=2e-3, rtol=1e-3)


def test_a_bound_variant_never_falls_back(qkv):
    with pytest.raises(UnsupportedError, match="not on a CUDA GPU"):
        bind(PORTABLE)(*qkv(1, 1, 4, device="cpu"))


@pytest.mark.gpu
def test_a_teaching_rung_refuses_a_feature_that_it_lacks(qkv):
    with pytest.raises(UnsupportedError, match="takes only"):
        bind(NAIVE)(*qkv(1, 1, 4), is_causal=True)

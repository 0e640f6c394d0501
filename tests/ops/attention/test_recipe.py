from random import Random

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.params import Grid, load_params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.ops.attention import baselines, reference
from cuda_cookbook.ops.attention.arguments import on_four_axes
from cuda_cookbook.ops.attention.arguments import problem_of as problem_of_tensors
from cuda_cookbook.ops.attention.cases import MASKS, random_config
from cuda_cookbook.ops.attention.recipe import RECIPE, problem_of

SMALL = {"batch": 3, "heads": 4, "seq": 13, "dim": 8}


def drawn(config):
    return draw_arguments(RECIPE, Case("test", config), 0, "cpu")


def test_s512_leads_a_grid_of_27():
    cases = RECIPE.all_cases(load_params())
    assert cases[0].name == "s512"
    assert sum("grid" in case.tags for case in cases) == 27
    assert len({case.name for case in cases}) == len(cases)
    assert (RECIPE.flops(cases[0]), RECIPE.bytes(cases[0])) == (2**34, 2**26)


def test_a_users_grid_replaces_ours_and_s512_stays():
    grid = Grid(seq=(96, 96), batch=(2,), heads=(1, 3), dim=32)
    cases = RECIPE.all_cases(load_params().model_copy(update={"grid": grid}))
    assert cases[0].name == "s512"
    on_grid = [tuple(case.config.values()) for case in cases if "grid" in case.tags]
    assert on_grid == [(2, 1, 96, 32), (2, 3, 96, 32)]


@pytest.mark.parametrize("keys", [5, 13, 20])
def test_causal_flops_count_the_visible_scores(keys):
    case = Case("test", {**SMALL, "keys": keys, "causal": True})
    assert RECIPE.flops(case) == 4 * 3 * 4 * 8 * torch.ones(13, keys).tril().sum()


@pytest.mark.parametrize(
    "features",
    [
        {"causal": True, "keys": 5},
        {"kv_heads": 2, "packed": True, "scale": 0.3},
        *({"mask": mask, "keys": 17} for mask in MASKS),
    ],
    ids=str,
)
def test_the_reference_in_small_chunks_agrees_with_sdpa_in_float64(monkeypatch, features):
    monkeypatch.setattr(reference, "_CHUNK_SCORES", 300)
    arguments = drawn(SMALL | features)
    q, k, v = (tensor.double() for tensor in arguments.args)
    options = dict(arguments.kwargs)
    if "mask" in features and options["attn_mask"].is_floating_point():
        options["attn_mask"] = options["attn_mask"].double()
    torch.testing.assert_close(RECIPE.reference(q, k, v, **options), sdpa(q, k, v, **options))


def test_a_case_names_the_unit_that_its_tensors_will_need():
    for seed in range(60):
        config = random_config(Random(seed)) | {"batch": 1}
        arguments = drawn(config)
        options = arguments.kwargs
        query, key, value, mask = on_four_axes(*arguments.args, options.get("attn_mask"), True)
        launched = problem_of_tensors(query, key, value, mask, "is_causal" in options, False)
        assert launched == problem_of(Case("", config))


def test_random_configs_draw_every_feature():
    configs = [random_config(Random(seed)) for seed in range(200)]
    features = {"keys", "kv_heads", "dtype", "causal", "scale", "packed", "mask"}
    assert {key for config in configs for key in config} == {*SMALL, *features}
    assert {config.get("mask") for config in configs} == {None, *MASKS}
    assert {64, 128} < {config["dim"] for config in configs}


def test_a_backend_that_refuses_is_skipped_and_not_replaced():
    with pytest.raises(UnsupportedError):
        baselines.efficient(*drawn(SMALL).args)
    assert torch.backends.cuda.math_sdp_enabled()


@pytest.mark.parametrize(("backend", "op"), [("flash", "flash"), ("math", "attention_math")])
def test_a_baseline_runs_the_backend_that_it_names(backend, op):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        getattr(baselines, backend)(*drawn(SMALL).args)
    assert any(op in event.name for event in profile.events())

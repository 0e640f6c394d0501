import pytest

from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention_backward.schedule import schedule_for, workspace_words

MULTIPROCESSORS = 132
GROUPED = Problem(batch=1, heads=32, kv_heads=1, queries=2048, keys=2048, dim=128)


@pytest.mark.parametrize("causal", [False, True])
def test_a_group_is_shared_out_only_where_the_gpu_would_idle(causal):
    few = GROUPED._replace(causal=causal)
    assert schedule_for(few, MULTIPROCESSORS).shares >= 8
    many = few._replace(batch=66, queries=1024, keys=1024)
    assert schedule_for(many, MULTIPROCESSORS).shares == 1


def test_under_a_window_an_item_holds_only_the_heads_that_stay_in_l2():
    mistral = Problem(4, 32, 8, 16384, 16384, 128, windowed=True)
    assert schedule_for(mistral, MULTIPROCESSORS, window=4096).shares == 2


def test_heads_with_masks_of_their_own_share_no_item():
    assert schedule_for(GROUPED._replace(batch=33), MULTIPROCESSORS, heads_apart=True).shares == 32


def test_shares_divide_the_group():
    for heads in range(1, 30):
        assert heads % schedule_for(GROUPED._replace(heads=heads), MULTIPROCESSORS).shares == 0


def test_a_head_larger_than_the_cache_is_a_band_of_its_own():
    huge = GROUPED._replace(kv_heads=32, queries=1 << 20)
    assert schedule_for(huge, MULTIPROCESSORS).heads_per_band == 1


def test_the_workspace_grows_with_the_length_and_not_with_its_square():
    long = GROUPED._replace(queries=16 * 2048, keys=16 * 2048)
    floats = [workspace_words(p, 0) for p in (GROUPED, long)]
    assert floats[1] <= 16 * floats[0]

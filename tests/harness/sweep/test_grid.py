import pytest

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.sweep.grid import parse_grid


def test_the_grid_is_every_combination_once():
    assert parse_grid(["tile=64, 128,64", "element=fp16"]) == [
        {"tile": 64, "element": "fp16"},
        {"tile": 128, "element": "fp16"},
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["tile"], "NAME=VALUE"),
        (["tile=1,,2"], "NAME=VALUE"),
        (["tile=$(x)"], "NAME=VALUE"),
        (["tile=1", "TILE=2"], "twice"),
        ([f"axis{index}=1,2" for index in range(40)], "the limit is"),
    ],
)
def test_a_bad_grid_is_refused(settings, cause):
    with pytest.raises(CookbookError, match=cause):
        parse_grid(settings)

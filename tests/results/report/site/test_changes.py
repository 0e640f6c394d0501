import re

import pytest

from cuda_cookbook.core.params import load_params
from cuda_cookbook.ops.attention.recipe import RECIPE
from cuda_cookbook.results.report.site.changes import code_change

BY_NAME = {variant.name: variant for variant in RECIPE.variants}


@pytest.mark.parametrize(
    ("rung", "lines"),
    [
        ("unrolled", ["- unroll = 0", "+ unroll = 1"]),
        ("hopper", ["- key_slots = 4", "+ key_slots = 8"]),
        ("take-turns", ["- take_turns = 0", "+ take_turns = 1"]),
    ],
)
def test_a_rung_shows_only_the_switches_that_differ_on_its_case(rung, lines):
    variant, s512 = BY_NAME[rung], RECIPE.all_cases(load_params())[0]
    text = code_change(RECIPE, variant, BY_NAME[variant.parent], s512)
    assert re.findall(r"^[-+] \w+ = .*", text, re.M) == lines

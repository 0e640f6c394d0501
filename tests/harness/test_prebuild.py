from pathlib import Path

from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.prebuild import build_each

TUNABLE = Path(__file__).parents[2] / "examples" / "tunable_add.cu"


def test_a_unit_that_does_not_compile_is_blamed_on_those_that_need_it_alone():
    good, bad = (Unit(TUNABLE, (("threads", threads),), (8, 9)) for threads in (256, 2048))
    innocent, blamed, python = build_each([[good], [good, bad], []])
    assert (innocent, python) == (None, None)
    assert "at most 1,024 threads" in blamed

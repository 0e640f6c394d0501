import logging
from pathlib import Path
from uuid import uuid4

from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness import prebuild
from cuda_cookbook.harness.prebuild import build_each, compiling_ahead

TUNABLE = Path(__file__).parents[2] / "examples" / "tunable_add.cu"


def test_a_unit_that_does_not_compile_is_blamed_on_those_that_need_it_alone():
    good, bad = (Unit(TUNABLE, (("threads", threads),), (8, 9)) for threads in (256, 2048))
    innocent, blamed, python = build_each([[good], [good, bad], []])
    assert (innocent, python) == (None, None)
    assert "at most 1,024 threads" in blamed


def test_what_was_compiled_ahead_is_not_compiled_again(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(prebuild, "capability_of_all_cards", lambda: (8, 9))
    (source := tmp_path / "ahead.cu").write_text(f"// {uuid4()}\n{TUNABLE.read_text()}")
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(logging.getLogger("cuda_cookbook"), "propagate", True)
    with compiling_ahead([source, tmp_path / "missing.cu"]):
        pass
    assert "compiling ahead.cu" in caplog.text
    caplog.clear()
    assert build_each([[Unit(source, (), (8, 9))]]) == [None]
    assert "compiling" not in caplog.text

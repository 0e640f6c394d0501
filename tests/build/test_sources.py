from dataclasses import replace

import pytest

from cuda_cookbook.build.sources import unit_digest
from cuda_cookbook.core.errors import BuildError


@pytest.mark.parametrize(
    "change", [{"config": (("tile", 64),)}, {"capability": (8, 9)}, {"fast_math": True}]
)
def test_whatever_changes_the_code_changes_the_digest(make_unit, change):
    unit = make_unit()
    assert unit_digest(replace(unit, **change)) != unit_digest(unit)


def test_cudaflags_change_the_digest(make_unit, monkeypatch):
    before = unit_digest(make_unit())
    monkeypatch.setenv("CUDAFLAGS", "-maxrregcount=64")
    assert unit_digest(make_unit()) != before


def test_the_folder_line_ends_and_unrelated_files_leave_the_digest_alone(make_unit):
    moved = make_unit(folder="elsewhere")
    moved.source.write_bytes(moved.source.read_bytes().replace(b"\n", b"\r\n"))
    moved.source.with_name("unused.h").write_text("#define VALUE 2")
    assert unit_digest(moved) == unit_digest(make_unit())


def test_a_header_behind_a_header_counts_even_in_a_cycle(make_unit):
    unit = make_unit()
    unit.source.with_name("value.h").write_text('  #  include "deep.h"')
    deep = unit.source.with_name("deep.h")
    deep.write_text('#include "value.h"\n#define VALUE 1')
    before = unit_digest(unit)
    deep.write_text('#include "value.h"\n#define VALUE 2')
    assert unit_digest(unit) != before


@pytest.mark.parametrize("flags", ["-I'{}'", "-I '{}'", "-include '{}/extra.h'"])
def test_a_header_that_cudaflags_bring_in_counts(make_unit, tmp_path, monkeypatch, flags):
    unit = make_unit(text="#include <extra.h>\n")
    monkeypatch.setenv("CUDAFLAGS", flags.format(tmp_path))
    (tmp_path / "extra.h").write_text("1")
    before = unit_digest(unit)
    (tmp_path / "extra.h").write_text("2")
    assert unit_digest(unit) != before


def test_an_include_that_cannot_be_followed_is_refused(make_unit):
    with pytest.raises(BuildError, match="cannot follow `#include HEADER`"):
        unit_digest(make_unit(text="#include HEADER\n"))


@pytest.mark.parametrize("value", ["$(id)", "1,2", "a b", ""])
def test_a_parameter_never_reaches_a_shell(make_unit, value):
    with pytest.raises(BuildError, match="no compile-time parameter"):
        unit_digest(make_unit(config=(("tile", value),)))

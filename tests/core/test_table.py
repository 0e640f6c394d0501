from cuda_cookbook.core.table import table


def test_figures_align_right_and_names_left():
    text = table(("name", "µs"), [("a", "9.5"), ("longer", "10.5"), ("none", None)])
    assert text.splitlines() == ["name      µs", "a        9.5", "longer  10.5", "none       -"]


def test_a_name_cannot_add_a_row_or_an_escape_code():
    assert table(("name",), [("a\nb\x1b[2J",)]) == "name\na\\nb\\x1b[2J"

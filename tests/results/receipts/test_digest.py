import pytest

from cuda_cookbook.results.receipts.digest import code_digest

SOURCE = """
class Timer:
    def show(self, us, width=0, *, unit=None):
        return [f"took {us:{width}.2f} " f"µ{unit!r}{{", b"", 1e-3, None] if us else ()
"""


def test_the_digest_is_the_same_under_every_python():
    assert code_digest(SOURCE) == "79a88dc2fea8eb3a"


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("Timer:", 'Timer:  # why\n    """What."""\n', False),
        ("us, width=0", "\n us: float,\n width=0", False),
        ("1e-3", "0.001", False),
        ("1e-3", "1e-2", True),
        ("width=0", "width=False", True),
        (".2f", ".3f", True),
        ("if us", "if not us", True),
    ],
)
def test_only_an_edit_to_behaviour_changes_the_digest(old, new, changes):
    assert (code_digest(SOURCE.replace(old, new)) != code_digest(SOURCE)) == changes

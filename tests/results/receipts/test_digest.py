import pytest

from cuda_cookbook.results.receipts.digest import token_digest
from cuda_cookbook.results.receipts.python_digest import file_digest

PYTHON = """
import helper

class Timer:
    def show(self, us, width=0, *, unit=None):
        return [f"took {us:{width}.2f} " f"µ{unit!r}{{", b"", 1e-3, None] if us else ()
"""
CUDA = """#include <cstdint>
#define TWICE(x) (2 * x)
int f(int a, int b) { return a + +b + TWICE(1'000) + sizeof("// a b"); }
"""


def digest_of(text, file):
    file.write_text(text, encoding="utf-8")
    return file_digest(file) if file.suffix == ".py" else token_digest(file, [])


def test_the_digest_is_the_same_under_every_python(tmp_path):
    assert digest_of(PYTHON, tmp_path / "mine.py") == "91afb032e712c87f"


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
        ("import helper", "import other as helper", True),
    ],
)
def test_only_an_edit_to_behaviour_changes_pythons_digest(tmp_path, old, new, changes):
    before = digest_of(PYTHON, tmp_path / "mine.py")
    assert (digest_of(PYTHON.replace(old, new), tmp_path / "moved.py") != before) == changes


@pytest.mark.parametrize("edited", ["helper.py", "kernels/__init__.py", "kernels/deep.py"])
def test_a_users_file_counts_with_the_local_modules_that_it_imports(tmp_path, edited):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "helper.py").write_text("def f():\n    from kernels import fast")
    (tmp_path / "kernels/__init__.py").write_text("from .deep import fast\nimport helper")
    (tmp_path / "kernels/deep.py").write_text("fast = 1")
    before = digest_of(PYTHON, tmp_path / "mine.py")
    (tmp_path / "unrelated.py").write_text("x = 1")
    assert file_digest(tmp_path / "mine.py") == before
    (tmp_path / edited).write_text((tmp_path / edited).read_text() + "\nBLOCK = 2")
    assert file_digest(tmp_path / "mine.py") != before


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("{ return", "{  /* why,\n at length */\n\n  return", False),
        ("int a, int b", "int a,int b", False),
        ("(2 * x)", "\\\n  (2*x)  // it's doubled", False),
        ("\n", "\r\n", False),
        ("a + +b", "a ++b", True),
        ("TWICE(x)", "TWICE (x)", True),
        ("x)\nint", "x) int", True),
        ("// a b", "// a  b", True),
        ("cstdint", "cstdio", True),
    ],
)
def test_only_an_edit_to_tokens_changes_cudas_digest(tmp_path, old, new, changes):
    before = digest_of(CUDA, tmp_path / "mine.cu")
    assert (digest_of(CUDA.replace(old, new), tmp_path / "moved.cu") != before) == changes

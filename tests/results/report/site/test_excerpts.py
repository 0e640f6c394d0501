import pytest

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.results.report.markdown import fenced
from cuda_cookbook.results.report.site.excerpts import code


def test_a_cuda_function_is_cut_at_its_own_closing_brace():
    lines = code("csrc/add/grid_2d.cu", "add_grid_2d").splitlines()
    assert lines[1].startswith("__global__ void add_grid_2d(")
    assert lines[-3:] == ["  }", "}", "```"]


def test_a_python_class_comes_with_its_decorator():
    lines = code("src/cuda_cookbook/cli/command.py", "Outcome").splitlines()
    assert lines[1:3] == ["@dataclass(frozen=True)", "class Outcome:"]


@pytest.mark.parametrize("arguments", [("csrc/gone.cu",), ("csrc/add/grid_2d.cu", "renamed")])
def test_code_that_is_gone_fails_the_page(arguments):
    with pytest.raises(CookbookError, match=arguments[-1]):
        code(*arguments)


def test_backticks_cannot_close_a_block():
    assert fenced("a\n```\nb") == "````text\na\n```\nb\n````"

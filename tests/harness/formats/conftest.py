import sys
from textwrap import dedent

import pytest

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.check.checker import Checker
from cuda_cookbook.harness.check.generate import Depth, harder_cases
from cuda_cookbook.harness.selection import select


@pytest.fixture(autouse=True)
def _own_folder_and_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("path", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    yield
    for name in ("task", "utils", "reference"):
        sys.modules.pop(name, None)


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_text(dedent(text))
        return file

    return write


@pytest.fixture
def choose():
    def choose(problem, *answers, device="cpu", **options):
        candidates = list(map(str, answers))
        return select(
            None,
            load_params(),
            recipe_file=problem,
            candidates=candidates,
            device=device,
            **options,
        )

    return choose


@pytest.fixture
def first_failure(choose):
    """On the declared cases and their harder values, in this process. None if all pass."""

    def first_failure(problem, answer, **options):
        chosen = choose(problem, answer, **options)
        checker = Checker(chosen.ref, chosen.params, chosen.device)
        checker.load(chosen.subjects[0])
        harder = harder_cases(chosen.recipe, chosen.cases, Depth.VALUES)[:-1]  # all but the soak
        for case in (*chosen.cases, *harder):
            try:
                if failure := checker.check(chosen.subjects[0], case).failure:
                    return f"{case.name}: {failure}"
            except UnsupportedError:
                assert case in harder
        return None

    return first_failure

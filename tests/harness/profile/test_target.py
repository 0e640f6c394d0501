import json
import pickle
from contextlib import nullcontext
from unittest.mock import Mock

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.profile import target
from cuda_cookbook.harness.profile.profiler import Job, Problem, Task

CANDIDATES = """
def right(a, b): return a + b
def declines(a, b): raise NotImplementedError("too big")
def raises(a, b): raise ValueError("too wide")
"""


def test_each_task_leaves_a_line_that_says_how_it_went(tmp_path, monkeypatch):
    monkeypatch.setattr(target, "torch", Mock())  # only the profiler's calls need a GPU
    monkeypatch.setattr(target, "_profiled_range", nullcontext)
    file, job_file, log = (tmp_path / name for name in ("mine.py", "job", "log"))
    file.write_text(CANDIDATES)
    case = Case("one", {"rows": 1, "columns": 8, "dtype": "fp32"})
    names = ("right", "declines", "raises")
    tasks = tuple(Task(Contender("candidate", name, file, name), case, name) for name in names)
    job_file.write_bytes(pickle.dumps(Job(RecipeRef("add"), tasks, 0, "cpu", timeout_s=60)))

    target.main(job_file, log)
    right, declined, raised = map(json.loads, log.read_text().splitlines())
    assert right is None
    assert Problem(*declined) == Problem("declines", "one", "too big", is_failure=False)
    assert Problem(*raised).is_failure and "too wide" in Problem(*raised).reason

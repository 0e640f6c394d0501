from dataclasses import replace
from pathlib import Path

import pytest
import torch

from cuda_cookbook.cli.main import run
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.formats.problem import read_problem
from cuda_cookbook.harness.measure.bench import bench
from cuda_cookbook.harness.starter import write_starter
from cuda_cookbook.results.receipts.store import read_receipts

TASK = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "task.py", "source": "task.py"}
  - {"name": "utils.py", "source": "../utils.py"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "../eval.py"}
lang: "py"
tests:
  - {"rows": 7, "widths": [33, 8], "seed": 11}
  - {"rows": 7, "widths": [33, 8], "seed": 12}
benchmarks:
  - {"rows": 16, "widths": [64, 8], "seed": 13}
"""
UTILS = """
import torch

class DeterministicContext:
    def __enter__(self):
        self.before = torch.backends.cudnn.allow_tf32
        torch.backends.cudnn.allow_tf32 = False

    def __exit__(self, *error):
        torch.backends.cudnn.allow_tf32 = self.before

def make_match_reference(reference, **bounds):
    return lambda data, output: (torch.allclose(output, reference(data), **bounds), "too far")
"""
REFERENCE = """
import torch
from task import input_t
from utils import DeterministicContext, make_match_reference

def ref_kernel(data: input_t):
    with DeterministicContext():
        x, weights, config, out = data
        {formula}

def generate_input(rows, widths, seed):
    gen = torch.Generator(device="cuda")
    gen.manual_seed(seed)
    out = torch.empty(rows, widths[1], device="cuda")
    x = torch.randn(rows, widths[0], device="cuda", generator=gen)
    w = torch.empty(widths, device="cuda").uniform_(0, 1, generator=gen)
    return x, dict(w=w), dict(scale=0.25), out

check_implementation = make_match_reference(ref_kernel, rtol=2e-2, atol=2e-2)
"""
PRODUCT = "out[...] = x.float() @ weights['w'] * config['scale']; return out"


WITH_A_CACHE = """
import torch

class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.randn(4, 64))
        self.length = 2

def ref_kernel(data):
    x, cache = data
    cache.rows[cache.length] = x
    cache.length += 1
    return cache.rows[: cache.length].sum(0), cache.rows

def generate_input(**sizes):
    return torch.randn(64, device="cuda"), Cache().to("cuda")
"""


@pytest.fixture
def folder(write):
    def folder(formula=PRODUCT, task=TASK):
        write("utils.py", UTILS)
        write("project_py/task.py", "input_t = tuple")
        write("project_py/reference.py", REFERENCE.format(formula=formula))
        return write("project_py/task.yml", task).parent

    return folder


@pytest.fixture
def submit(write):
    def submit(body):
        imports = "import torch\nfrom task import input_t\n"
        head = "def custom_kernel(data):\n    x, weights, config, out = data; w = weights['w']\n"
        return write("elsewhere/submission.py", f"{imports}{head}    {body}\n")

    return submit


@pytest.mark.parametrize(
    "body",
    [
        "return (x[:, :, None] * w).sum(1) / 4",
        "return torch.mm(x.mul_(0.25), w, out=out)",
        "y = torch.zeros(out.shape, device='cuda'); torch.cuda.synchronize(); return y + x @ w / 4",
    ],
    ids=["a new tensor", "changes its inputs", "names cuda"],
)
def test_a_right_submission_passes(body, folder, submit, first_failure):
    assert first_failure(folder(), submit(body)) is None


@pytest.mark.parametrize("reference", [None, WITH_A_CACHE], ids=["a buffer", "a cache that grows"])
def test_the_reference_is_a_right_answer(reference, folder, choose, first_failure):
    problem = folder()
    if reference:
        (problem / "reference.py").write_text(reference)
    assert first_failure(problem, write_starter(choose(problem).ref, "mine.py")[1]) is None


def test_a_coarse_submission_passes_only_by_the_problems_tolerance(folder, submit, first_failure):
    files = folder(), submit("return x.half().float() @ w / 4")
    assert "elements of the output are wrong" in first_failure(*files)
    assert first_failure(*files, problem_tolerance=True) is None


def test_the_problems_own_check_gives_its_reason(folder, submit, first_failure):
    assert "too far" in first_failure(folder(), submit("return x @ w"), problem_tolerance=True)


def test_an_output_buffer_is_not_taken_to_be_zero(folder, submit, first_failure):
    assert "is nan" in first_failure(folder(), submit("return out.add_(x @ w / 4)"))


@pytest.mark.parametrize(
    ("formula", "body"),
    [
        ("return x.double().cumsum(1)", "return x.cumsum(1)"),
        ("return (x.view(torch.int32) & ~(1 << 31)).view(torch.float32)", "return x.abs()"),
        ("return x.amax(1), x.argmax(1)", "return tuple(x.max(1))"),
    ],
    ids=["float64", "bits", "two outputs"],
)
def test_a_reference_may_choose_its_types(formula, body, folder, submit, first_failure):
    assert first_failure(folder(formula), submit(body)) is None


def test_a_folder_without_its_utils_serves_all_but_its_own_check(folder, submit, first_failure):
    files = folder(), submit("return x @ w / 4")
    (files[0].parent / "utils.py").unlink()
    assert first_failure(*files) is None
    with pytest.raises(CookbookError, match=r"utils\.py: no such file; copy it"):
        first_failure(*files, problem_tolerance=True)


def test_benchmarks_are_timed_and_a_cpu_is_spared_the_large(folder, choose, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    large = '  - {"rows": 1000000, "widths": [100000, 8], "seed": 14}\n'
    assert [(case.name, case.tags) for case in choose(folder(task=TASK + large)).recipe.cases] == [
        ("rows=16,widths=[64,8]", ("benchmark", "cpu")),
        ("rows=1000000,widths=[100000,8]", ("benchmark",)),
        ("rows=7,widths=[33,8]", ("test", "cpu", "edge")),
    ]


@pytest.mark.parametrize("name", ["task.yml", "reference.py"])
def test_a_file_of_the_folder_stands_for_it(name, folder, choose):
    assert choose(folder() / name).recipe.name == "project_py"


def test_inputs_change_with_our_seed(folder, choose):
    chosen = choose(folder())
    first, again, other = (
        draw_arguments(chosen.recipe, chosen.cases[0], seed, "cpu").args[1]["w"]
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize("name", ["../utils.py", "task.py", "reference.py"])
def test_the_hash_covers_each_file_and_the_tolerance(name, folder, choose):
    def method(**options):
        read_problem.cache_clear()
        chosen = choose(problem, **options)
        return chosen.header("bench", chosen.baselines[0], chosen.cases, "run")["hashes"].method

    problem = folder()
    before = method()
    assert method() == before != method(problem_tolerance=True)
    (problem / name).write_text((problem / name).read_text() + "\nEDITED = 1\n")
    assert method() != before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("task.yml", None, r"project_py is no GPU MODE problem: it has no task\.yml"),
        ("task.yml", "tests: [", r"task\.yml.* not valid YAML"),
        ("task.yml", "tests: 3", r"task\.yml: `tests` must be a list"),
        ("task.yml", "lang: py", r"task\.yml: lists no `tests`"),
        ("task.yml", "multi_gpu: true", r"task\.yml: the problem needs several GPUs"),
        ("task.yml", "tests: [{n: 1}]", r"generate_input failed: reference\.py: TypeError: .*'n'"),
        ("task.py", None, r"task\.py: no such file"),
        ("task.py", "input_t = (", r"task\.py:1: SyntaxError"),
        ("reference.py", "generate_input = print", r"reference\.py has no ref_kernel"),
        ("reference.py", REFERENCE.format(formula="1 / 0"), r"reference\.py:9: ZeroDivisionError"),
        (
            "reference.py",
            REFERENCE.format(formula="pass"),
            r"reference\.py: ref_kernel must return",
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_folder_is_named_with_its_cause(name, text, message, folder, submit, first_failure):
    file = folder() / name
    file.unlink() if text is None else file.write_text(text)
    with pytest.raises(CookbookError, match=message):
        first_failure(file.parent, submit("return x @ w / 4"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_submission_is_timed_against_the_reference(device, folder, submit, choose):
    chosen = choose(folder(), submit("return torch.mm(x.mul_(0.25), w, out=out)"), device=device)
    chosen = replace(chosen, baselines=chosen.baselines[:1]).with_bench(
        processes=2, samples=10, warmups=2
    )
    timed = {
        receipt.subject.name: [case.case.name for case in receipt.cases if case.timing]
        for receipt in bench(chosen).receipts
    }
    benchmarks = ["rows=16,widths=[64,8]"]
    assert timed == {"submission.py:custom_kernel": benchmarks, "eager": benchmarks}


def test_its_starter_passes_a_quick_check_at_another_size(folder):
    problem = str(folder())
    assert run(["new", "--recipe", problem, "mine.py"]) == 0
    assert run(["new", "--recipe", problem, "mine.cu"]) == 1  # its weights are inside a dict
    assert run(["list", "--recipe", problem]) == 0
    flags = ["--quick", "--set", "rows=5", "--device", "cpu", "--out", "out.json"]
    assert run(["fuzz", "--recipe", problem, "--candidate", "mine.py", *flags]) == 0
    (receipt,) = read_receipts(Path("out.json"))
    assert [result.case.config["rows"] for result in receipt.cases] == [5]
    assert list(receipt.sources) == ["mine.py", "task.yml", "reference.py", "task.py"]


@pytest.mark.parametrize("drawn", ["{}.normal_(0, 2, generator=gen)", "torch.randn_like({})"])
def test_every_way_to_draw_normal_values_gets_the_harder_ones(folder, write, first_failure, drawn):
    problem = folder("return x.softmax(-1)")
    file, plain = (
        problem / "reference.py",
        'torch.randn(rows, widths[0], device="cuda", generator=gen)',
    )
    other = drawn.format('torch.empty(rows, widths[0], device="cuda")')
    file.write_text(file.read_text().replace(plain, f"{other}; torch.randn(8)"))
    naive = "def custom_kernel(data): return data[0].exp() / data[0].exp().sum(-1, keepdim=True)"
    assert "nan" in first_failure(problem, write("naive.py", naive))

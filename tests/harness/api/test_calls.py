import functools
import linecache
import os

import pytest
import torch
from torch.nn import functional as F

import cuda_cookbook as cc
from cuda_cookbook.cli.main import run
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.api.edits import notice_edits
from cuda_cookbook.harness.check import checker
from cuda_cookbook.harness.check.observe import Routine
from cuda_cookbook.runtime import kernel

pytestmark = pytest.mark.usefixtures("short_soak")


@pytest.fixture
def short_soak(monkeypatch):
    monkeypatch.setattr(Routine, "soak_s", checker.SHORT_SOAK_S)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request):
    return torch.randn(64, 96, generator=torch.Generator().manual_seed(0)).to(request.param)


def softmax(x):
    return torch.softmax(x, -1)


def careful(x):
    exp = (x - x.amax(-1, keepdim=True)).exp()
    return exp / exp.sum(-1, keepdim=True)


def without_maximum(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


RECIPE = cc.Recipe(
    name="softmax",
    cases=[cc.Case("wide", {"columns": 200}), cc.Case("narrow", {"columns": 3})],
    inputs=lambda case, draw: (draw(16, case["columns"], dtype=torch.float32),),
    reference=softmax,
    baselines={"torch": softmax, "eager": None, "compile": None},
)


def test_a_right_closure_is_true_and_says_where_it_ran(x):
    weight, pids = torch.randn(96, device=x.device), set()
    result = cc.check(
        lambda x: pids.add(os.getpid()) or careful(x * weight), lambda x: softmax(x * weight), x
    )
    assert result, result
    assert pids == {os.getpid()} and not result.isolated and result.reason is None
    assert "in this process" in str(result) and "<table>" in result._repr_html_()


def test_a_wrong_one_is_false_and_prints_why(x):
    result = cc.check(without_maximum, softmax, x)
    assert not result
    assert not cc.check(without_maximum, softmax, torch.rand_like(x))
    assert "overflow" in result.reason and "without_maximum FAILED" in repr(result)


def test_the_very_values_that_were_given_are_checked(x):
    x[5, 7] = 0.8125
    result = cc.check(lambda x: torch.where(x == 0.8125, 0, x * 2), lambda x: x * 2, x)
    assert "[5, 7]" in result.reason


@pytest.mark.parametrize(
    "make",
    [torch.randn, torch.rand, lambda *size: torch.randint(9, size)],
    ids=["normal", "uniform", "integers"],
)
def test_a_remembered_result_fails(make):
    memory = {}
    assert not cc.check(lambda x: memory.setdefault(0, x * 2), lambda x: x * 2, make(32, 32))


def test_what_the_values_mean_survives_a_new_draw():
    square, seen = torch.randn(32, 32), []
    inputs = (square.tril(), square + square.T, square.softmax(-1), torch.arange(32))

    def candidate(*given):
        seen.append([tensor.clone() for tensor in given])
        return given[0] + given[1]

    assert cc.check(candidate, lambda a, b, *rest: a + b, *inputs)
    for triangle, symmetric, probabilities, offsets in seen:
        assert triangle.equal(triangle.tril()) and symmetric.equal(symmetric.T)
        assert probabilities.sum(-1).allclose(torch.ones(32)) and offsets.equal(inputs[3])


def test_strides_and_shared_memory_are_kept():
    q, k = torch.randn(32, 2, 16).unbind(1)

    def candidate(q, k, scale):
        assert q.stride() == (32, 1) and k.data_ptr() == q.data_ptr() + 64 and scale == 2
        return q * k

    assert cc.check(candidate, lambda q, k, scale: q * k, q, k, 2)


def test_the_callers_tensors_and_settings_are_left_as_they_were(x):
    def state():
        settings = torch.get_num_threads(), torch.backends.cudnn.allow_tf32, torch.is_grad_enabled()
        return x.tolist(), torch.get_rng_state().tolist(), settings

    with torch.inference_mode():
        before = state()
        assert cc.bench({"mine": lambda x: x.mul_(2), "torch": lambda x: x.add_(x)}, x)
        assert state() == before


def test_gradients_are_checked_on_request(x):
    def straight_through(x):
        return x + (F.gelu(x) - x).detach()

    assert cc.check(lambda x: x * torch.special.ndtr(x), F.gelu, x, backward=True)
    assert "gradient" in cc.check(straight_through, F.gelu, x, backward=True).reason


def test_an_exception_is_a_failure_that_names_its_line(x):
    result = cc.check(lambda x: x.no_such_method(), softmax, x)
    assert "AttributeError at test_calls.py:" in result.reason


def test_a_recipe_may_be_an_object_a_name_or_a_file(tmp_path):
    assert cc.check(careful, RECIPE, device="cpu")
    assert not cc.check(without_maximum, RECIPE, device="cpu", only="wide")
    assert cc.check(lambda a, b: b + a, "add", device="cpu", only="4n+3")
    (tmp_path / "twice.py").write_text(
        "import cuda_cookbook as cc\nrecipe = cc.Recipe(name='twice', cases=[cc.Case('a', {})],"
        " inputs=lambda case, draw: (draw(9, dtype='fp32'),), reference=lambda x: 2 * x)\n"
        "def wrong(x): return 3 * x"
    )
    assert not cc.check(f"{tmp_path}/twice.py:wrong", tmp_path / "twice.py", device="cpu")


def test_an_edit_counts_in_the_next_call(tmp_path):
    def check_after(name, text):
        (tmp_path / name).write_text(text)
        return cc.check(f"{tmp_path}/mine.py:f", tmp_path / "scaled.py", device="cpu")

    recipe = (
        "import cuda_cookbook as cc\nrecipe = cc.Recipe(name='scaled', cases=[cc.Case('a', {})],"
        " inputs=lambda case, draw: (draw(9, dtype='fp32'),), reference=lambda x: 2 * x)"
    )
    mine = "from edited_factor import K\ndef f(x): return K * x"
    (tmp_path / "scaled.py").write_text(recipe)
    (tmp_path / "edited_factor.py").write_text("K = 2")
    assert check_after("mine.py", mine)
    assert not check_after("edited_factor.py", "K = 4")
    assert check_after("scaled.py", recipe.replace("2 * x", "4 * x"))
    assert not check_after("mine.py", mine + " + 1")


def test_an_edited_cuda_file_is_built_again(tmp_path):
    file = tmp_path / "mine.cu"
    for message in ("first_mistake", "second_mistake"):
        file.write_text(f"#error {message}\n")
        notice_edits([file])
        with pytest.raises(cc.CookbookError, match=message):
            kernel.load(Unit(file, (), (9, 0)))


def test_the_callers_autocast_is_off_and_the_result_says_so(x):
    with torch.autocast(x.device.type):
        result = cc.check(torch.mm, torch.mm, x, x.T.clone())
        assert torch.is_autocast_enabled(x.device.type)
    assert result and "autocast block was off" in str(result)


def test_an_entry_keeps_its_name_where_a_baseline_has_it_too():
    result = cc.bench({"torch": without_maximum}, RECIPE, device="cpu", only="narrow")
    assert not result and result.times_us.keys() == {"torch (baseline)"}


def test_a_wrong_entry_is_false_even_as_the_baseline(x):
    assert not cc.bench({"mine": careful, "torch": torch.sigmoid}, x, reference=softmax)


def test_isolation_survives_a_crash_and_takes_closures(x):
    parent = os.getpid()
    twice = cc.check(lambda x: x * 2 * (os.getpid() != parent), lambda x: x + x, x, isolate=True)
    assert twice and twice.isolated and "isolated processes" in str(twice)
    assert "status 3" in cc.check(lambda x: os._exit(3), lambda x: x, x, isolate=True).reason


def test_bench_gives_ratios_with_intervals_and_no_time_for_what_is_wrong(x):
    result = cc.bench({"torch": softmax, "<b>mine": careful, "wrong": without_maximum}, x)
    assert not result and result.times_us.keys() == {"<b>mine", "torch"}
    speedup = result.ratios["<b>mine"]
    assert speedup.against == "torch" and speedup.ci95[0] <= speedup.ratio <= speedup.ci95[1]
    assert "wrong FAILED" in str(result) and "&lt;b&gt;mine" in result._repr_html_()


def test_closures_that_take_nothing_are_timed_with_a_warning(x):
    result = cc.bench({"mine": lambda: careful(x), "torch": lambda: softmax(x)}, name="softmax")
    assert result and "takes no inputs" in str(result)
    assert not cc.check(lambda: softmax(x * 1.01), lambda: softmax(x))


def test_receipts_reach_compare_and_carry_a_notebooks_cell(tmp_path, capsys):
    cell, scope = "def mine(x):\n    return x.softmax(1)\n", {}
    linecache.cache["<cell>"] = (len(cell), None, cell.splitlines(keepends=True), "<cell>")
    exec(compile(cell, "<cell>", "exec"), scope)
    first = cc.bench(functools.partial(scope["mine"]), RECIPE, device="cpu", label="first")
    assert list(first.receipts[0].sources.values()) == [cell]
    cc.bench({"mine": careful}, RECIPE, device="cpu", out=tmp_path / "second.json")
    run(["compare", str(first.save(tmp_path / "first.json")), str(tmp_path / "second.json")])
    printed = capsys.readouterr().out
    assert "wide" in printed and "first" in printed


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: cc.check(careful(x), softmax, x), "not Tensor"),
        (lambda x: cc.check(careful, softmax(x), x), "not Tensor"),
        (lambda x: cc.check(careful, softmax), "no inputs were given"),
        (lambda x: cc.check(careful, softmax, 3), "no input is a tensor"),
        (lambda x: cc.check(careful, softmax, x, dim=1), "no option `dim`"),
        (lambda x: cc.check(careful, softmax, x, timeout_s=5), "needs isolate=True"),
        (lambda x: cc.check(careful, softmax, x, only="a"), "recipe's cases"),
        (lambda x: cc.check(careful, softmax, x.to("meta")), "not on meta"),
        (lambda x: cc.check(careful, lambda x: x.nothing, x), "test_calls.py:.*nothing"),
        (lambda x: cc.check(careful, RECIPE, x), "its own inputs"),
        (lambda x: cc.check(careful, RECIPE, backward=True), "for the recipe to say"),
        (lambda x: cc.check(careful, softmax, x, device="gpu"), "not 'gpu'"),
        (lambda x: cc.check(careful, softmax, x, out=True), "`out` must be a file"),
        (lambda x: cc.check(careful, softmax, x, params={}), "`params` must be a file"),
        (lambda x: cc.check(careful, softmax, x, isolate=True, timeout_s="5"), "number of seconds"),
        (lambda x: cc.check(careful, RECIPE, only=0), "`only` must be"),
        (lambda x: cc.bench(careful, softmax, x), "name them"),
        (lambda x: cc.check("a" * 300 + ".cu", softmax, x), "name too long"),
        (lambda x: cc.bench({}, x), "nothing to time"),
        (lambda x: cc.bench({"a": careful}, RECIPE, reference=softmax), "its own reference"),
    ],
)
def test_a_mistake_is_refused_by_name(call, words):
    with pytest.raises(cc.CookbookError, match=words):
        call(torch.randn(8, 8))

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from cuda_cookbook.cli.main import run
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.contenders.load import load
from cuda_cookbook.results.receipts.store import read_receipts

FILE = """
import torch
import torch.nn as nn
import torch.nn.functional as F

class {name}(nn.Module):
    def __init__(self, width):
        super().__init__()
        {init}

    def forward(self, x, *rest):
        return {forward}

batch_size = 24
width, other = 32, 3

def get_inputs():
    return [{inputs}]

def get_init_inputs():
    return [width]
"""
UNIFORM = "torch.rand(batch_size, width)"
LINEAR = "self.fc = nn.Linear(width, 40)"


@pytest.fixture
def model(write):
    def model(forward, init="", inputs=UNIFORM, name="Model"):
        text = FILE.format(name=name, init=init, forward=forward, inputs=inputs)
        return write("1_Problem.py" if name == "Model" else "answer.py", text)

    return model


@pytest.fixture
def answer(model):
    return lambda forward, init="": model(forward, init, name="ModelNew")


RIGHT = {
    "weights, a cast and a number": (
        "F.gelu(self.fc(x).float() * rest[0]) @ torch.ones(40, 8, device=x.device)",
        "F.gelu((x @ self.fc.weight.T + self.fc.bias) * rest[0]).sum(1, True).repeat(1, 8)",
        LINEAR,
        f"{UNIFORM}, 0.5",
    ),
    "batch norm, as in training": (
        "self.bn(x) * self.scale",
        "F.batch_norm(x, None, None, training=True) * self.scale",
        "self.bn = nn.BatchNorm1d(width); self.register_buffer('scale', torch.randn(width))",
        UNIFORM,
    ),
    "dropout, turned off": (
        "self.drop(self.bn(x))",
        "x * torch.rsqrt(self.bn.running_var + 1e-5)",
        "self.bn = nn.BatchNorm1d(width); self.drop = nn.Dropout(0.2)",
        UNIFORM,
    ),
    "integer targets": (
        "F.cross_entropy(x, rest[0])",
        "-x.log_softmax(1).gather(1, rest[0][:, None]).mean()",
        "",
        f"{UNIFORM}, torch.randint(0, width, (batch_size,))",
    ),
    "inputs that must be positive": ("x.sqrt()", "x.abs() ** 0.5", "", UNIFORM),
    "probabilities": (
        "F.binary_cross_entropy(x.sigmoid().clamp(0.01, 0.99), rest[0])",
        "F.binary_cross_entropy(x.sigmoid().clamp(0.01, 0.99), rest[0].clamp(0, 1))",
        "",
        f"{UNIFORM}, {UNIFORM}",
    ),
    "a model that works in place": ("x.mul_(2).tanh()", "(2 * x).tanh()", "", UNIFORM),
    "an LSTM": ("self.rnn(x)[0]", "self.rnn(x)[0]", "self.rnn = nn.LSTM(width, 8)", UNIFORM),
    "half on a GPU": ("x * 3", "x + x + x", "", "torch.randn(8, 64, device='cuda').half()"),
}


@pytest.mark.parametrize("kind", RIGHT)
def test_a_right_answer_passes(kind, model, answer, first_failure):
    forward, other_way, init, inputs = RIGHT[kind]
    assert first_failure(model(forward, init, inputs), answer(other_way, init)) is None


@pytest.mark.parametrize(
    ("forward", "wrong", "where"),
    [
        ("x.softmax(1) / 64", "x.softmax(1).half().float() / 64", "default: "),
        ("x.relu()", "x.clone()", "default+3*randn: "),
        ("x.softmax(1)", "x.exp() / x.exp().sum(1, True)", "default+huge: "),
    ],
)
def test_a_wrong_answer_passes_only_by_the_formats_tolerance(
    forward, wrong, where, model, answer, first_failure
):
    files = model(forward), answer(wrong)
    assert first_failure(*files).startswith(where)
    assert first_failure(*files, problem_tolerance=True) is None


def test_the_formats_tolerance_still_fails_a_plain_mistake(model, answer, first_failure):
    failure = first_failure(model("x * 2"), answer("x * 2.01"), problem_tolerance=True)
    assert "beyond atol = rtol = 0.0001" in failure


def test_an_answer_may_not_overwrite_what_the_model_leaves(model, answer, first_failure):
    assert "changed input tensor 0" in first_failure(model("x * 2"), answer("x.mul_(2)"))


def test_inputs_follow_our_seed_though_the_problem_sets_its_own(model, choose):
    chosen = choose(model("x", inputs=f"(torch.manual_seed(0), {UNIFORM})[1]"))
    first, again, other = (
        draw_arguments(chosen.recipe, chosen.cases[0], seed, "cpu").args[0] for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert first.min() >= 0


def test_sizes_that_the_model_does_not_read_are_the_cases_config(model, choose):
    chosen = choose(model("x * other"))
    assert chosen.cases[0].config == {"batch_size": 24}
    smaller = replace(chosen.cases[0], config={"batch_size": 5})
    assert draw_arguments(chosen.recipe, smaller, 0, "cpu").args[0].shape == (5, 32)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"forward": "x +"}, r"1_Problem.py:12: SyntaxError"),
        ({"forward": "x @ x"}, r"Model failed: 1_Problem.py:12: RuntimeError: mat1 and mat2"),
        ({"forward": "{'y': x}"}, r"1_Problem.py: Model must return a tensor"),
        ({"forward": "x + torch.randn_like(x)"}, r"1_Problem.py: Model draws random numbers"),
        ({"forward": "self.n.add_(1) * x", "init": "self.n = torch.ones(1)"}, "keeps state"),
        ({"forward": "x", "init": "1 / 0"}, r"Model\(.*failed: 1_Problem.py:9: ZeroDivisionError"),
        ({"forward": "x", "inputs": "rows"}, r"get_inputs failed: 1_Problem.py:18: NameError"),
        ({"forward": "x", "inputs": "exit(3)"}, r"1_Problem.py:18: called sys.exit"),
    ],
)
def test_a_bad_problem_is_named_with_its_cause(parts, message, model, answer, first_failure):
    with pytest.raises(CookbookError, match=message):
        first_failure(model(**parts), answer("x"))


def test_a_problem_that_lacks_a_function_is_refused(write, choose):
    with pytest.raises(CookbookError, match=r"half.py .* lacks get_inputs and get_init_inputs"):
        choose(write("half.py", "class Model: pass"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class Model: pass", r"answer.py has no ModelNew"),
        ("class ModelNew: pass", r"ModelNew\(.*failed: answer.py: TypeError"),
        ("import no_such_module", r"answer.py:1: ModuleNotFoundError"),
    ],
)
def test_a_bad_answer_is_named_with_its_cause(text, message, model, write, choose):
    chosen = choose(model("x"), write("answer.py", text))
    with pytest.raises(CookbookError, match=message):
        load(chosen.recipe, chosen.subjects[0])


def test_other_recipes_refuse_a_plain_file_and_the_formats_tolerance(answer, choose):
    with pytest.raises(CookbookError, match=r"takes FILE\.cu or FILE\.py:function"):
        choose(None, answer("x"))
    with pytest.raises(CookbookError, match="--problem-tolerance needs a KernelBench"):
        choose(None, problem_tolerance=True)


def test_the_formats_tolerance_reaches_the_workers_and_the_replay(model, answer, capsys):
    files = ["--recipe", str(model("x.relu()")), "--candidate", str(answer("x + 0.01"))]
    assert run(["fuzz", *files, "--device", "cpu", "--problem-tolerance"]) == 1
    shown = capsys.readouterr().out
    assert "1_Problem+problem-tolerance" in shown and "beyond atol" in shown
    assert "--problem-tolerance" in shown.partition("replay:")[2]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["batch norm, as in training", "probabilities", "an LSTM"])
def test_a_right_answer_passes_on_a_gpu(kind, model, answer, first_failure):
    forward, other_way, init, inputs = RIGHT[kind]
    files = model(forward, init, inputs), answer(other_way, init)
    assert first_failure(*files, device="cuda") is None


def test_its_starter_passes_a_quick_check_at_another_size(model):
    problem = str(model("self.fc(x)", LINEAR))
    assert run(["new", "--recipe", problem, "mine.py"]) == 0
    assert run(["new", "--recipe", problem, "mine.cu"]) == 0
    assert "call.outputs[0];  // float32 [24, 40]" in Path("mine.cu").read_text()
    flags = ["--quick", "--set", "batch_size=5", "--device", "cpu", "--out", "out.json"]
    assert run(["fuzz", "--recipe", problem, "--candidate", "mine.py", *flags]) == 0
    (receipt,) = read_receipts(Path("out.json"))
    assert [result.case.config["batch_size"] for result in receipt.cases] == [5]
    assert list(receipt.sources) == ["mine.py", "1_Problem.py"]


ON_A_STREAM = """
import torch

side = torch.cuda.Stream()

class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()

    def forward(self, x):
        with torch.cuda.stream({stream}):
            return x * 2
"""


@pytest.mark.gpu
@pytest.mark.parametrize("stream", ["torch.cuda.default_stream()", "side"])
def test_an_answer_may_name_the_default_stream_and_no_other(stream, model, write, first_failure):
    answer = write("answer.py", ON_A_STREAM.format(stream=stream))
    assert (first_failure(model("x * 2"), answer, device="cuda") is None) == (stream != "side")

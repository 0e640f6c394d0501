import json
import shlex
import shutil
from pathlib import Path

import pytest

from cuda_cookbook.cli.main import run
from cuda_cookbook.ops.registry import starter
from cuda_cookbook.results.receipts.store import read_receipts

RMSNORM = Path(__file__).parents[2] / "examples" / "rmsnorm.py"

CANDIDATES = """\
import itertools, os, subprocess, time, torch

calls = itertools.count(1)

def right(a, b):
    return a + b

def wrong_past_64_columns(a, b):
    out = a + b
    out[:, 64:] = 0
    return out

def rarely_wrong(a, b):
    return a + b + (next(calls) == 400)

def raises(a, b):
    raise ValueError("too wide")

def hangs(a, b):
    child = subprocess.Popen(["sleep", "600"])
    open(__file__ + ".pids", "w").write(f"{os.getpid()} {child.pid}")
    time.sleep(600)

def hoards(a, b):
    return torch.empty(1 << 60, dtype=torch.uint8)

def declines(a, b):
    raise NotImplementedError("only on Sundays")

def takes_one_row(a, b):
    if len(a) > 1:
        raise NotImplementedError("one row only")
    return a + b
"""


@pytest.fixture
def mine(tmp_path):
    file = tmp_path / "mes idées" / "<b>a|b $(x).py"
    file.parent.mkdir()
    file.write_text(CANDIDATES)
    return file


@pytest.fixture
def fuzz(capsys):
    def fuzz(*arguments, device="cpu"):
        code = run(["fuzz", *map(str, arguments), "--device", device])
        return code, "".join(capsys.readouterr())

    return fuzz


def test_without_a_gpu_the_baselines_are_checked_and_it_says_so(fuzz, tmp_path):
    code, text = fuzz("add", "--out", tmp_path / "out.json")
    (receipt,) = read_receipts(tmp_path / "out.json")
    assert code == 0 and "no kernel of ours ran" in text
    assert receipt.passed and receipt.machine.device == "cpu" and receipt.generated.passed > 24


@pytest.mark.parametrize(("out", "cause"), [(".", "is a folder"), (RMSNORM / "x", "be written")])
def test_an_out_that_cannot_be_written_is_refused_before_the_run(out, cause, capsys):
    assert run(["fuzz", "add", "--out", str(out)]) == 1
    said = capsys.readouterr().err
    assert cause in said and "checking" not in said


def test_one_wrong_call_in_hundreds_is_caught(fuzz, mine):
    code, text = fuzz("add", "--candidate", f"{mine}:rarely_wrong", "--only", "one")
    assert code == 1 and "one+soak" in text


def test_a_failure_is_shrunk_located_and_replayed(fuzz, mine, capsys):
    code, text = fuzz("add", "--candidate", f"{mine}:wrong_past_64_columns", "--only", "2^14")
    assert code == 1 and "rows=1 columns=65" in text and "within [0, 64]" in text

    replay = shlex.split(text.partition("replay: ")[2].splitlines()[0])[1:]
    assert run(replay) == 1 and "within [0, 64]" in capsys.readouterr().out
    mine.write_text(CANDIDATES.replace("out[:, 64:] = 0", "pass"))
    assert run(replay) == 0


def test_each_candidate_fails_alone_and_leaves_no_process(fuzz, mine, tmp_path):
    causes = {
        "raises": "$(x).py:17: too wide",
        "hangs": "hung",
        "hoards": "out of memory",
        "missing": "no function named 'missing'",
        "declines": "only on Sundays",
    }
    flags = [word for name in (*causes, "right") for word in ("--candidate", f"{mine}:{name}")]
    out = tmp_path / "out.json"
    code, _ = fuzz("add", *flags, "--only", "one", "--timeout", "3", "--out", out)

    *failed, right = read_receipts(out)
    assert code == 1 and right.passed and str(tmp_path) not in out.read_text()
    for receipt, cause in zip(failed, causes.values(), strict=True):
        assert not receipt.passed
        assert cause in (receipt.error or receipt.failures[0].check.failure)
    for pid in Path(f"{mine}.pids").read_text().split():
        stat = Path("/proc", pid, "stat")
        assert not stat.exists() or stat.read_text().split()[2] == "Z"


def test_declined_cases_are_listed_and_fail_nothing(fuzz, mine):
    code, text = fuzz("add", "--candidate", f"{mine}:takes_one_row", "--only=one", "--only=2^10")
    assert code == 0 and "2^10: one row only" in text


def test_a_users_recipe_is_fuzzed_and_json_is_all_of_stdout(capsys):
    flags = ["--recipe", str(RMSNORM), "--candidate", f"{RMSNORM}:by_hand", "--device", "cpu"]
    assert run(["fuzz", *flags, "--json"]) == 0
    receipt = json.loads(capsys.readouterr().out)
    assert (receipt["recipe"], receipt["passed"]) == ("rmsnorm", True)


@pytest.mark.parametrize("candidate", [[], ["--candidate", f"{RMSNORM}:by_hand"]])
def test_a_broken_reference_is_not_blamed_on_the_contender(fuzz, tmp_path, candidate):
    file = tmp_path / "broken.py"
    file.write_text(RMSNORM.read_text().replace("torch.rsqrt", "torch.rsqrtt"))
    code, text = fuzz("--recipe", file, *candidate)
    assert code == 1 and "`reference` failed: broken.py:" in text and "FAILED" not in text


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["attention:portable"], 2, "needs a GPU"),
        (["add", "--sanitize"], 2, "needs a GPU"),
        (["add", "--memcheck"], 2, "needs a GPU"),
        (["attention:portable", "--only", "s513"], 1, "no case has the name or tag 's513'"),
        (["add:fastest"], 1, "no variant or baseline 'fastest'"),
        (["soufflé"], 1, "no recipe is named"),
        (["add", "--candidate", "mine.py"], 1, "FILE.py:function"),
        (["add", "--candidate", "gone.cu"], 1, "gone.cu: no such file"),
        (["add", "--recipe", RMSNORM], 1, "declares the recipe 'rmsnorm'"),
        (["add", "--timeout", "nan"], 1, "positive number"),
        (["add", "--replay", "{"], 1, "--replay takes the JSON"),
        (["add", "--replay", '{"config": {}, "seed": 1}'], 1, "no case of add"),
    ],
)
def test_what_cannot_run_says_why(fuzz, arguments, code, message):
    got, text = fuzz(*arguments)
    assert got == code and message in text


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_compile_error_shows_the_users_line_even_without_a_gpu(fuzz, tmp_path):
    file = tmp_path / "mon noyau é.cu"
    file.write_text("\n\nint broken = undeclared;\n")
    code, text = fuzz("add", "--candidate", file)
    assert code == 1 and "mon noyau é.cu(3)" in text


@pytest.mark.gpu
def test_a_users_cuda_kernel_runs_on_a_users_recipe(fuzz):
    code, text = fuzz("--recipe", RMSNORM, "--candidate", RMSNORM.with_suffix(".cu"), device="cuda")
    assert code == 0, text


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_memcheck_finds_a_read_that_changes_no_result(fuzz, tmp_path):
    unused_read = "(void)*(static_cast<volatile float*>(a.data) + count);\n  if (i >= count)"
    file, out = tmp_path / "reads.cu", tmp_path / "out.json"
    file.write_text(starter("add", ".cu").read_text().replace("if (i >= count)", unused_read))
    fuzz("add", "--candidate", file, "--only=4n+3", "--sanitize", "--out", out, device="cuda")
    (receipt,) = read_receipts(out)
    memcheck, racecheck = receipt.sanitized
    assert not receipt.passed and not receipt.failures and racecheck.passed
    assert "Invalid __global__ read" in memcheck.report and "reads.cu:" in memcheck.report

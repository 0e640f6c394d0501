"""Timing what users declare: work in place, gradients, no counts, and compiled baselines."""

from types import SimpleNamespace

import pytest

from cuda_cookbook.cli.bench import show
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.measure import ceilings
from cuda_cookbook.harness.measure.bench import bench
from cuda_cookbook.harness.selection import select
from cuda_cookbook.results.ceilings import maker_ceilings
from cuda_cookbook.results.tracking.runs import runs_of

HEAD = """
import torch, cuda_cookbook as cc
def declare(reference, sizes=(4096,), **fields):
    cases = [cc.Case(f"n{n}", {"n": n}) for n in sizes]
    inputs = lambda case, draw: (draw(case["n"], dtype="fp32"),)
    return cc.Recipe(name="op", cases=cases, inputs=inputs, reference=reference, **fields)
"""


@pytest.fixture
def run(tmp_path, params_with):
    def of(source, *candidates, device="cpu", **settings):
        (file := tmp_path / "op.py").write_text(HEAD + source)
        named = [f"{file}:{name}" for name in candidates]
        params = params_with(processes=1, **settings)
        return bench(select(None, params, recipe_file=file, candidates=named, device=device))

    return of


def failures(result):
    return [case.check.failure for receipt in result.receipts for case in receipt.cases]


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_work_in_place_is_timed_on_fresh_inputs(run, device, cache):
    source = """
def doubles(x): x.mul_(2)
RECIPE = declare(doubles, baselines={"a": doubles, "b": doubles, "compile": None})
"""
    assert set(failures(run(source, "doubles", device=device, cache=cache))) == {None}


def test_gradients_are_timed_beside_eager_and_rates_are_left_out_without_counts(run, device):
    source = """
def mine(x): return x * x.sigmoid()
RECIPE = declare(torch.nn.functional.silu, backward=True, baselines={"compile": None})
"""
    result = run(source, "mine", device=device)
    (case,) = result.receipts[0].cases
    assert case.timing.fastest_baseline == "eager"
    assert (case.flops, case.timing.statistics.gb_per_s) == (None, None)
    assert "op.py:mine" in show(result).text
    assert "gb_per_s" not in runs_of(result.receipts)[0].metrics


def test_a_compiled_baseline_stays_compiled_on_any_number_of_shapes(run, tmp_path):
    source = f"""
def backend(graph, examples):
    print(file=open({str(tmp_path / "compiled")!r}, "a"))
    return graph
compiled = torch.compile(lambda x: x + x, backend=backend, dynamic=False)
RECIPE = declare(lambda x: 2 * x, range(2, 13), baselines={{"compiled": compiled}})
"""
    assert set(failures(run(source))) == {None}
    assert (tmp_path / "compiled").read_text() == 11 * "\n"


@pytest.mark.gpu
def test_the_reference_is_timed_compiled_too(run):
    result = run("RECIPE = declare(lambda x: x.sin() + 1, backward=True)", device="cuda:0")
    assert [r.subject.name for r in result.receipts if r.cases[0].timing] == ["eager", "compile"]


@pytest.mark.parametrize(
    ("precision", "tflop_per_s"), [("fp32", 989), ("bf16", 989), ("fp8", 1978)]
)
def test_the_floor_is_that_of_the_tensor_cores(monkeypatch, precision, tflop_per_s):
    card = SimpleNamespace(name="NVIDIA H200", gpu="NVIDIA H200", L2_cache_size=0)
    monkeypatch.setattr(ceilings, "describe_machine", lambda _: card)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: card)
    counts = {"flops": lambda _: 1e12, "bytes": lambda _: 0, "precision": lambda _: precision}
    recipe = Recipe(name="op", cases=[], inputs=None, reference=None, **counts)
    limits = ceilings.limits_for(recipe, Case("one", {}), "a pretended card")
    assert limits.floor_us == pytest.approx(1e6 / tflop_per_s)
    assert precision == "fp8" or limits.ceilings == maker_ceilings(card.gpu, precision)

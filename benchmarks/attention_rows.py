"""Holds attention's features to their bars, beside the fastest peers. Needs a Hopper GPU.

Our side is the public function inside `cc.strict()`. Exits 1 on a miss, and 2 if there is none but
a bar could not be judged, as without FlashAttention-4.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

import cuda_cookbook as cc
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import Arguments, Case, Implementation, Recipe
from cuda_cookbook.flash import flash_attn_func, flash_attn_varlen_func
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.ops.attention.baselines import with_backward
from cuda_cookbook.ops.attention_backward.op import kernels_like
from cuda_cookbook.ops.attention_backward.portable_variants import PORTABLE
from cuda_cookbook.ops.flash_attention_backward.training import both_passes
from cuda_cookbook.ops.registry import built_in_recipe

ROUNDS = 15
SETS = 3  # of inputs; together they exceed L2 on every row
MOST_CAP_COST = 1.35
TOKENS = (16_384, 163_840)
MOST_MEMORY_GROWTH = 1.05  # of the bytes for each token
MOST_FIRST_CALL_S = 60
PORTABLE_CASES = ("s512", "llama3-8b")
PORTABLE_BAR = 1.0

SDPA = ("sdpa-cudnn", "sdpa-flash", "sdpa-efficient")
FOURTH = ("flash-attn-4",)

Outcomes = Iterator[bool | None]  # None where a bar could not be judged


@dataclass(frozen=True)
class Row:
    recipe: str  # the forward one
    rivals: tuple[str, ...]  # the fastest of them counts
    forward_bar: float | None
    training_bar: float


ROWS = {
    "grouped-d128": Row("attention", SDPA, None, 1.2),
    "grouped-d64": Row("attention", SDPA, None, 1.2),
    "window": Row("flash-attention", FOURTH, 1.05, 1.05),
    "packed": Row("flash-attention", FOURTH, 1.05, 1.05),
    "cap": Row("flash-attention", FOURTH, 1.05, 1.05),
    "window-mask": Row("attention", ("flex",), 1.3, 1.4),
    "wide-256": Row("attention", ("sdpa-cudnn", *FOURTH), 1.0, 1.0),
    "wide-192": Row("attention", ("sdpa-cudnn", *FOURTH), 1.0, 1.0),
    "dropout": Row("attention", ("sdpa-cudnn",), None, 1.4),
    "learned-bias": Row("attention", ("flex",), None, 1.0),
}


def flash(*qkv: Tensor, left: int = -1, right: int = -1, max_seqlen: int = 0, **rest: Any) -> Any:
    if max_seqlen:
        rest |= {"max_seqlen_q": max_seqlen, "max_seqlen_k": max_seqlen}
    attend: Any = flash_attn_varlen_func if max_seqlen else flash_attn_func
    return attend(*qkv, window_size=(left, right), **rest)


OURS: dict[tuple[str, bool], Implementation] = {
    ("attention", False): cc.attention,
    ("attention", True): partial(with_backward, cc.attention),
    ("flash-attention", False): flash,
    ("flash-attention", True): partial(both_passes, flash),
}


def case_named(recipe: Recipe, name: str) -> Case:
    return next(case for case in recipe.all_cases(load_params()) if case.name == name)


def inputs(recipe: Recipe, case: Case, seed: int = 0) -> Arguments:
    """Without the seed that a check of dropout needs, so that each contender draws as usual."""
    drawn = draw_arguments(recipe, case, seed, "cuda")
    return Arguments(drawn.args, {name: x for name, x in drawn.kwargs.items() if name != "seed"})


def recorded(function: Implementation, sets: list[Arguments]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    for given in sets:
        function(*given.args, **given.kwargs)
    with torch.cuda.graph(graph):
        for given in sets:
            function(*given.args, **given.kwargs)
    return graph


def medians_us(functions: Mapping[str, Implementation], sets: list[Arguments]) -> dict[str, float]:
    """In interleaved replays. A peer that refuses the inputs is left out."""
    graphs = {}
    for name, function in functions.items():
        try:
            graphs[name] = recorded(function, sets)
        except UnsupportedError as refusal:
            if name.startswith("ours"):
                raise
            print(f"  {name}: {refusal}")
    samples: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(ROUNDS):
        for name, graph in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()  # it hides the launch of the timed replay
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            samples[name].append(1e3 * start.elapsed_time(end) / len(sets))
    return {name: statistics.median(times) for name, times in samples.items()}


def report(what: str, figures: str, is_met: bool | None) -> bool | None:
    verdict = {True: "met", False: "MISSED", None: "not judged"}[is_met]
    print(f"{what:24}{figures:76}{verdict}", flush=True)
    return is_met


def speed(name: str) -> Outcomes:
    row = ROWS[name]
    for trains, bar in ((False, row.forward_bar), (True, row.training_bar)):
        if bar is None:
            continue
        recipe = built_in_recipe(row.recipe + "-backward" * trains)
        what, ours = f"{name}, {'train' if trains else 'forward'}", OURS[row.recipe, trains]
        rivals = {b.name: b.run for b in recipe.all_baselines() if b.name in row.rivals}
        uncapped = {"ours, uncapped": partial(without_cap, ours)} if name == "cap" else {}
        sets = [inputs(recipe, case_named(recipe, name), seed) for seed in range(SETS)]
        torch.compiler.reset()
        times = medians_us({"ours": ours, **uncapped, **rivals}, sets)

        figures, is_met = f"ours {times['ours']:7.1f} µs", None
        if best := min(rivals.keys() & times.keys(), key=times.__getitem__, default=None):
            ratio = times[best] / times["ours"]
            figures += f", {best} {times[best]:.1f} µs: {ratio:.3f}×, at least {bar}×"
            is_met = ratio >= bar and (len(rivals) == len(row.rivals) or None)
        yield report(what, figures, is_met)
        if uncapped:
            cost = times["ours"] / times["ours, uncapped"]
            figures = f"{cost:.3f}× our own time without a cap, at most {MOST_CAP_COST}×"
            yield report(what, figures, cost <= MOST_CAP_COST)


def portable() -> Outcomes:
    """Training on the kernels that other cards get, beside the backend with their instructions."""
    recipe = built_in_recipe("attention-backward")
    (rival,) = (b for b in recipe.all_baselines() if b.name == "sdpa-flash")
    for name in PORTABLE_CASES:
        sets = [inputs(recipe, case_named(recipe, name), seed) for seed in range(SETS)]
        with kernels_like(PORTABLE):
            times = medians_us({"ours": OURS["attention", True], rival.name: rival.run}, sets)
        ours, theirs = times["ours"], times[rival.name]
        figures = f"ours {ours:7.1f} µs, {rival.name} {theirs:.1f} µs: {theirs / ours:.3f}×"
        figures += f", at least {PORTABLE_BAR}×"
        yield report(f"{name}, portable", figures, theirs / ours >= PORTABLE_BAR)


def without_cap(function: Implementation, *tensors: Tensor, softcap: float, **options: Any) -> Any:
    return function(*tensors, **options)


def flash_rows() -> Iterator[tuple[Recipe, Case]]:
    recipe = built_in_recipe("flash-attention-backward")
    return ((recipe, case_named(recipe, name)) for name in ("window", "packed", "cap"))


def memory() -> Outcomes:
    """The most that both passes hold beyond their inputs."""
    for recipe, case in flash_rows():
        each_token = []
        for tokens in TOKENS:
            given = inputs(recipe, replace(case, config={**case.config, "batch": 1, "seq": tokens}))
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            both_passes(flash, *given.args, **given.kwargs)
            each_token.append((torch.cuda.max_memory_allocated() - before) / tokens)
        pairs = (f"{size:,.0f} at {n:,}" for size, n in zip(each_token, TOKENS, strict=True))
        is_linear = each_token[1] <= MOST_MEMORY_GROWTH * each_token[0]
        yield report(f"{case.name}, memory", f"bytes a token: {', '.join(pairs)}", is_linear)


def bits() -> Outcomes:
    for recipe, case in flash_rows():
        given = inputs(recipe, case)
        runs = [both_passes(flash, *given.args, **given.kwargs, deterministic=True) for _ in "12"]
        figures = "deterministic mode gives the same gradients twice"
        yield report(f"{case.name}, bits", figures, all(map(torch.equal, *runs)))


def first_call() -> Outcomes:
    code = f"""
import os; os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[:2]})
import torch, cuda_cookbook as cc
from cuda_cookbook.flash import flash_attn_varlen_func
q = torch.ones(999, 4, 128, dtype=torch.bfloat16, device="cuda", requires_grad=True)
cuts = torch.tensor([0, 400, 999])
with cc.strict():
    flash_attn_varlen_func(q, q, q, cuts, cuts, 599, 599, 0.1, softcap=50.0).sum().backward()
"""
    with TemporaryDirectory() as cache:
        # The flag asks for builds that no precompiled wheel holds.
        cold = os.environ | {"COOKBOOK_CACHE": cache, "CUDAFLAGS": "-DFIRST_CALL"}
        started = time.monotonic()
        subprocess.run([sys.executable, "-c", code], env=cold, check=True)
        took_s = time.monotonic() - started
    figures = f"{took_s:.0f} s for both passes on two cores, under {MOST_FIRST_CALL_S} s"
    yield report("first call", figures, took_s < MOST_FIRST_CALL_S)


CHECKS: dict[str, Callable[[], Outcomes]] = {
    **{name: partial(speed, name) for name in ROWS},
    "portable": portable,
    "memory": memory,
    "bits": bits,
    "first-call": first_call,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=[*CHECKS])
    names = parser.parse_args().only
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with cc.strict():
        outcomes = {outcome for name in names for outcome in CHECKS[name]()}
    return 1 if False in outcomes else 2 if None in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())

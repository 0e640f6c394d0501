"""Sweeps an op over random shapes, beside PyTorch. Exits 1 if one is far slower. Needs a GPU.

Sizes are drawn evenly on a logarithmic scale, so deep, thin, tiny and huge shapes all come up. The
op is timed as users call it, and inside `cc.strict()`: the second shows where `slower`, in the op's
`routing.py`, has to send a call to PyTorch.
"""

import argparse
import json
import math
import multiprocessing
import statistics
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

import cuda_cookbook as cc

BAR = 0.85
SHORTEST_US = 10  # below this, PyTorch's time is its launch
SAMPLE_US, MOST_CALLS, ROUNDS = 200, 8, 5

Shape = dict[str, Any]
# By name: the setting that a contender runs under, and its call.
Contenders = dict[str, tuple[Callable[[], AbstractContextManager[Any]], Callable[[], object]]]


def size(random: Random, low: int, high: int, step: int) -> int:
    """A multiple of `step`, or with no step a power of two."""
    drawn = random.uniform(math.log2(low), math.log2(high))
    return max(step, round(2**drawn / step) * step) if step else 2 ** round(drawn)


def draw_matmul(random: Random) -> Shape | None:
    step = random.choice((0, 0, 0, 64, 64, 8, 1))
    low, high = random.choice(((1, 1 << 20), (64, 1 << 16), (512, 1 << 14)))
    m, n, k = (size(random, low, high, step) for _ in range(3))
    element = random.choice(("bf16", "bf16", "bf16", "fp32", "tf32"))
    most_flops = 1 << {"bf16": 40, "tf32": 39, "fp32": 37}[element]
    if not 1 << 18 < max(m * k, k * n, m * n) <= 1 << 28 or 2 * m * n * k > most_flops:
        return None
    transposed = random.choice(("", "", "b", "b", "a", "ab"))
    return {"m": m, "n": n, "k": k, "element": element, "transposed": transposed}


def matmul_contenders(shape: Shape) -> Contenders:
    def matrix(name: str, rows: int, columns: int) -> Tensor:
        dtype = torch.bfloat16 if shape["element"] == "bf16" else torch.float32
        drawn = torch.randn(rows, columns, device="cuda", dtype=dtype)
        return drawn.view(columns, rows).T if name in shape["transposed"] else drawn

    a, b = matrix("a", shape["m"], shape["k"]), matrix("b", shape["k"], shape["n"])
    torch.backends.cuda.matmul.fp32_precision = "tf32" if shape["element"] == "tf32" else "ieee"
    return {
        "ours": (nullcontext, partial(cc.matmul, a, b)),
        "strict": (cc.strict, partial(cc.matmul, a, b)),
        "torch": (nullcontext, partial(torch.matmul, a, b)),
    }


def draw_attention(random: Random) -> Shape | None:
    step = random.choice((0, 0, 1))
    queries = size(random, 2, 1 << 15, step)
    keys = queries if random.random() < 0.6 else size(random, 2, 1 << 15, step)
    batch, heads = size(random, 1, random.choice((8, 4096)), 0), size(random, 1, 32, 0)
    dim = random.choice((16, 32, 40, 64, 64, 64, 80, 96, 128, 128, 128))
    mask = random.choice(("", "", "", "causal", "causal", "causal", "keys", "boolean", "additive"))
    elements = batch * heads * max(queries, keys) * dim
    if not 1 << 14 < elements <= 1 << 26 or elements * min(queries, keys) > 1 << 36:
        return None
    if mask in ("boolean", "additive") and queries * keys > 1 << 26:
        return None
    group = min(heads, random.choice((1, 1, 1, 4)))
    sizes = {"batch": batch, "heads": heads, "group": group, "queries": queries, "keys": keys}
    return {**sizes, "dim": dim, "mask": mask, "train": random.random() < 0.4}


def attention_contenders(shape: Shape) -> Contenders:
    batch, heads, group, queries, keys, dim, mask, train = shape.values()
    randn = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    sizes = [(heads, queries), (heads // group, keys), (heads // group, keys)]
    inputs = [randn(batch, *rows, dim, requires_grad=train) for rows in sizes]
    options: dict[str, Any] = {"is_causal": mask == "causal", "enable_gqa": group > 1}
    if mask == "keys":
        options["attn_mask"] = torch.arange(keys, device="cuda").repeat(batch, 1, 1, 1) < 0.9 * keys
    elif mask in ("boolean", "additive"):
        bias = randn(1, 1, queries, keys)
        options["attn_mask"] = bias > -1 if mask == "boolean" else bias

    def call(attend: Callable[..., Tensor]) -> object:
        out = attend(*inputs, **options)
        return torch.autograd.grad(out, inputs, inputs[0]) if train else out

    backends = {
        name: (
            partial(sdpa_kernel, getattr(SDPBackend, f"{name.upper()}_ATTENTION")),
            partial(call, sdpa),
        )
        for name in ("cudnn", "flash", "efficient")
    }
    ours = partial(call, cc.attention)
    return {"ours": (nullcontext, ours), "strict": (cc.strict, ours), **backends}


OPS = {
    "matmul": (draw_matmul, matmul_contenders),
    "attention": (draw_attention, attention_contenders),
}


def warmed_up(contenders: Contenders) -> Contenders:
    """Those that take the shape. Only a backend of SDPA may refuse."""
    taken = {}
    for name, (setting, call) in contenders.items():
        try:
            with setting():
                call()
            taken[name] = setting, call
        except RuntimeError:
            if name in ("ours", "strict"):
                raise
    return taken


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # keeps the GPU busy while the host queues the rest
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return 1e3 * start.elapsed_time(end)


def times_us(contenders: Contenders) -> dict[str, float]:
    def captured(name: str, calls: int) -> torch.cuda.CUDAGraph:
        (setting, call), graph = contenders[name], torch.cuda.CUDAGraph()
        with setting():
            graph.capture_begin(pool=POOL[0].pool() if POOL else None)
            for _ in range(calls):
                call()
            graph.capture_end()
        POOL[:] = [graph]
        return graph

    calls = min(MOST_CALLS, math.ceil(SAMPLE_US / replay_us(captured("ours", 1))))
    graphs = {name: captured(name, calls) for name in contenders}
    rounds = [{name: replay_us(graphs[name]) / calls for name in graphs} for _ in range(ROUNDS)]
    return {name: round(statistics.median(one[name] for one in rounds), 2) for name in graphs}


# The latest graph. All share its memory, which would otherwise be allocated anew for each.
POOL: list[torch.cuda.CUDAGraph] = []


def measure(op: str, out: Path, barrier: Any, turn: Any, shapes: list[Shape]) -> None:
    """cuDNN compiles for each shape, so processes warm up together, and then time in turn."""
    warnings.simplefilter("ignore")
    contenders = OPS[op][1]
    with torch.cuda.stream(torch.cuda.Stream()):
        try:
            for shape in shapes if barrier.parties > 1 else ():
                warmed_up(contenders(shape))
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        finally:
            barrier.wait()
        with turn, out.open("a", buffering=1) as rows:
            for shape in shapes:
                print(
                    json.dumps({**shape, "us": times_us(warmed_up(contenders(shape)))}), file=rows
                )
            POOL.clear()
            torch.cuda.empty_cache()


def speedup(row: Shape, name: str) -> float:
    return best_us(row) / row["us"][name]


def best_us(row: Shape) -> float:
    return min((us for name, us in row["us"].items() if name not in ("ours", "strict")), default=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op", choices=OPS)
    parser.add_argument("--shapes", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path(".cookbook/shapes.jsonl"))
    options = parser.parse_args()

    random, shapes = Random(options.seed), list[Shape]()
    while len(shapes) < options.shapes:
        shapes += filter(None, [OPS[options.op][0](random)])
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text("")
    spawn, count = multiprocessing.get_context("spawn"), options.processes
    with spawn.Manager() as shared, spawn.Pool(count) as pool:
        job = partial(measure, options.op, options.out, shared.Barrier(count), shared.Lock())
        pool.map(job, [shapes[first::count] for first in range(count)], chunksize=1)
    rows = [json.loads(line) for line in options.out.read_text().splitlines()]

    judged = [row for row in rows if best_us(row) >= SHORTEST_US]
    judged.sort(key=lambda row: speedup(row, "ours"))
    print(f"{options.op} on {torch.cuda.get_device_name()}: {len(judged)} shapes count. The worst:")
    for row in judged[:8]:
        print(f"{speedup(row, 'ours'):6.2f}×  {row}")
    for name in ("ours", "strict"):
        ratios = [speedup(row, name) for row in judged]
        mean, misses = statistics.geometric_mean(ratios), sum(ratio < BAR for ratio in ratios)
        print(f"{name}: {mean:.2f}× in the geometric mean, and {misses} below {BAR}×")
    return int(speedup(judged[0], "ours") < BAR)


if __name__ == "__main__":
    sys.exit(main())

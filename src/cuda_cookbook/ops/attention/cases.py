"""The attention cases, and what a case's config means.

Required: batch, heads, seq (the queries) and dim. Optional: keys (default seq), kv_heads (default
heads), dtype ("fp16" or "bf16"), causal, scale, packed (Q, K and V are slices of one projection),
constant (every element of Q and K), value_dim (default dim), dropout, mask, which is a key of MASKS
or of FURTHER_MASKS, and window (the keys that each query sees under the mask of that name).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from random import Random
from typing import NamedTuple

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import OPT_IN, Case, Value

Shape = tuple[int, int, int, int]  # batch, heads, seq, dim
Features = Mapping[str, Value]

_S512: Shape = (32, 8, 512, 64)


def _case(
    name: str,
    shape: Shape,
    *tags: str,
    values: str = "randn",
    layout: str = "contiguous",
    **features: Value,
) -> Case:
    config = dict(zip(("batch", "heads", "seq", "dim"), shape, strict=True)) | features
    return Case(name, config, values=values, layout=layout, tags=tags)


# The shapes that attention kernels are commonly compared on.
_STANDARD = (
    _case("s512-bf16", _S512, "standard", dtype="bf16"),
    _case("s512-causal", _S512, "standard", causal=True),
    _case("gpt2", (8, 12, 1024, 64), "standard", causal=True),
    _case("vit", (64, 12, 197, 64), "standard"),
    _case("s512-d128", (32, 16, 512, 128), "standard"),
    _case("s4096", (4, 32, 4096, 64), "standard"),
    _case("s4096-d128", (4, 16, 4096, 128), "standard"),
    _case("s4096-d128-causal", (4, 16, 4096, 128), "standard", causal=True),
    _case("s16384-d128", (1, 16, 16384, 128), "standard"),
)

_HARDER = (
    _case("s512-3randn", _S512, values="3*randn"),
    _case("s512-padded", _S512, mask="padding"),
    _case("decode", (4, 32, 1, 128), keys=4096, kv_heads=8, dtype="bf16"),
)


def _model(name: str, shape: Shape, **features: Value) -> Case:
    """Models hand over [B, S, H, D] projections, transposed."""
    return _case(name, shape, "models", values="randn", layout="transposed", **features)


_MODELS = (
    _model("bert-base", (64, 12, 128, 64)),
    _model("bert-large", (16, 16, 384, 64)),
    _model("llama3-8b", (2, 32, 2048, 128), kv_heads=8, causal=True, dtype="bf16"),
    _model("whisper-large", (4, 20, 1500, 64)),
    _model("sdxl-cross", (4, 10, 4096, 64), keys=77),
    _model("dit-xl", (32, 16, 256, 72), dtype="bf16"),
    _model("phi2", (2, 32, 2048, 80), causal=True),
    _model("phi3-mini", (4, 32, 1024, 96), causal=True, dtype="bf16"),
)

_EDGES = (
    *(_case(f"s{seq}", (2, 3, seq, 64), "edge", "cpu") for seq in (1, 77, 197)),
    _case("s1000", (2, 3, 1000, 64), "edge"),
    _case("scale-zero", (2, 3, 77, 64), "edge", scale=0.0),
    _case("scale-negative", (2, 3, 77, 64), "edge", scale=-0.125),
    _case("causal-scale-zero", (2, 3, 77, 64), "edge", scale=0.0, causal=True),
    _case("causal-scale-negative", (2, 3, 77, 64), "edge", scale=-0.125, causal=True),
    _case("causal-padded", (3, 2, 333, 64), "edge", mask="padding", causal=True),
    _case("misaligned", (2, 3, 130, 64), "edge", layout="offset"),
    _case("packed", (2, 3, 130, 64), "edge", packed=True),
    _case("peaked", (2, 3, 333, 64), "edge", values="8*randn"),
    _case("batch-65536", (65536, 1, 3, 64), "edge"),
    _case("huge-logits", (1, 2, 200, 64), "edge", dtype="bf16", constant=133120.0),
    _case("many-keys", (1, 2, 70, 64), "edge", keys=20_000),
    _case("causal-2-of-5", (2, 3, 2, 64), "edge", keys=5, causal=True),
    _case("empty-row", (2, 3, 43, 64), "edge", mask="boolean"),
    _case("finfo-min", (3, 2, 150, 64), "edge", dtype="bf16", mask="finfo-min"),
)

ROWS = "rows"  # the tag of the cases on which FlashAttention-4 and FlexAttention are timed too


def row(name: str, shape: Shape, **features: Value) -> Case:
    return replace(further_edge(name, shape, dtype="bf16", **features), tags=(ROWS, OPT_IN))


def further_edge(name: str, shape: Shape, **features: Value) -> Case:
    return _case(name, shape, "edge", OPT_IN, values="randn", layout="contiguous", **features)


_ROWS = (
    row("window-mask", (2, 16, 8192, 128), mask="window", window=1024),
    row("wide-256", (4, 8, 4096, 256), causal=True),
    row("wide-192", (4, 16, 4096, 192), value_dim=128, causal=True),
)

_FURTHER_EDGES = (
    # It is not timed here, since no baseline's draws can be checked.
    further_edge("dropout", (32, 12, 512, 64), dtype="bf16", dropout=0.1),
    further_edge("dropout-most", (2, 3, 77, 64), dtype="bf16", dropout=0.9, keys=333),
    further_edge("dropout-all", (2, 3, 77, 64), dtype="bf16", dropout=1.0),
    further_edge("dropout-causal", (2, 4, 333, 128), dropout=0.25, causal=True, kv_heads=2),
    further_edge("dropout-padded", (3, 2, 333, 64), dtype="bf16", dropout=0.1, mask="padding"),
    further_edge("narrow-window", (2, 3, 1001, 64), mask="window", window=5),
    further_edge("window-2-of-5", (2, 3, 400, 128), dtype="bf16", keys=1003, mask="window"),
    further_edge("holes", (3, 2, 777, 64), keys=1025, mask="blocks"),
    further_edge("blocks-by-head", (2, 4, 1024, 128), dtype="bf16", kv_heads=2, mask="head-blocks"),
    further_edge("documents", (3, 2, 1500, 64), mask="documents"),
    further_edge("wide-ragged", (2, 3, 333, 256), keys=161),
    further_edge("wide-160", (2, 4, 401, 160), dtype="bf16", kv_heads=1, causal=True),
    further_edge("wide-holes", (2, 2, 515, 256), dtype="bf16", mask="blocks"),
    further_edge("wide-192-ragged", (2, 3, 130, 192), dtype="bf16", value_dim=128, causal=True),
    further_edge("narrow-values", (2, 3, 333, 128), value_dim=64),
    further_edge("broad-values", (2, 3, 333, 64), value_dim=128),
)

_CPU = (
    _case("small", (2, 4, 64, 64), "cpu"),
    _case("small-causal", (1, 4, 48, 32), "cpu", kv_heads=2, causal=True, dtype="bf16"),
)


def all_cases(params: Params) -> tuple[Case, ...]:
    grid = params.grid
    shapes = dict.fromkeys(
        (batch, heads, seq, grid.dim)
        for seq, batch, heads in product(grid.seq, grid.batch, grid.heads)
    )
    headline = _case("s512", _S512, *(("grid", "standard") if _S512 in shapes else ("standard",)))
    others = (_case("b{}-h{}-s{}".format(*s), s, "grid") for s in shapes if s != _S512)
    further = (*_ROWS, *_FURTHER_EDGES, *drawn_cases(params, FURTHER_FEATURES, random_further))
    return (headline, *others, *_STANDARD, *_HARDER, *_MODELS, *_EDGES, *_CPU, *further)


MASKS = {
    "padding": "boolean [B, 1, 1, keys]; each sequence keeps from half to all of its keys",
    "scattered": "boolean [B, H, 1, keys], random; the first sequence's first head keeps none",
    "boolean": "boolean [B, 1, seq, keys], random; the first row is all False",
    "bias": "additive [1, H, seq, keys] in fp32, random, with some -inf",
    "finfo-min": "additive [B, 1, seq, keys] in the inputs' dtype: padding, as Hugging Face has it",
}
FURTHER_MASKS = {
    "window": "boolean [1, 1, seq, keys]; the last `window` keys up to the query's own",
    "blocks": "boolean [B, 1, seq, keys]; a random third of its 200 × 200 blocks, some with holes",
    "head-blocks": "boolean [1, H, seq, keys]; a random third of its 128 × 128 blocks",
    "documents": "boolean [B, 1, seq, keys]; causal, within each of four random stretches",
    "learned": "additive [1, H, seq, keys] in the inputs' dtype, random, as in T5",
    "key-bias": "additive [B, 1, 1, keys] in fp32, random",
}
ADDITIVE_MASKS = ("bias", "finfo-min", "learned", "key-bias")
DEFAULT_WINDOW = 200
# About the least share of the scores that such a mask leaves.
_SHARES = {"blocks": 1 / 4, "head-blocks": 1 / 4, "documents": 1 / 8}


class Sizes(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int
    element: str
    causal: bool


def sizes_of(case: Case) -> Sizes:
    heads, queries = case["heads"], case["seq"]
    return Sizes(
        batch=case["batch"],
        heads=heads,
        # The fuzzer shrinks the two counts apart, and one must still divide the other.
        kv_heads=math.gcd(heads, case.get("kv_heads", heads)),
        queries=queries,
        keys=case.get("keys", queries),
        dim=case["dim"],
        element=case.get("dtype", "fp16"),
        causal=bool(case.get("causal", False)),
    )


def value_dim_of(case: Case) -> int:
    return case.get("value_dim", case["dim"])


def scores_in_band(queries: int, keys: int, lowest: int, highest: int) -> int:
    """How many pairs of a query i and a key j have `lowest <= j - i <= highest`."""

    def triangle(side: int) -> int:
        return max(side, 0) * (max(side, 0) + 1) // 2

    def up_to(diagonal: int) -> int:
        side = diagonal + queries
        whole = triangle(side) - triangle(side - queries)
        return whole - triangle(side - keys) + triangle(side - queries - keys)

    return up_to(highest) - up_to(lowest - 1)


def flops(case: Case) -> float:
    """Two products over the scores that causality, or a mask with whole tiles hidden, leaves."""
    p, mask = sizes_of(case), case.get("mask")
    lowest = 1 - case.get("window", DEFAULT_WINDOW) if mask == "window" else -p.queries
    scores = scores_in_band(
        p.queries, p.keys, lowest, 0 if p.causal or mask == "window" else p.keys
    )
    return 2.0 * p.batch * p.heads * scores * _SHARES.get(mask, 1) * (p.dim + value_dim_of(case))


def moved_bytes(case: Case) -> float:
    """Q, K, V and the output once each, at two bytes an element."""
    p = sizes_of(case)
    rows = p.batch * (p.heads * p.queries + p.kv_heads * p.keys)
    return 2.0 * rows * (p.dim + value_dim_of(case))


def random_length(random: Random) -> int:
    near_a_tile = 64 * random.randint(1, 8) + random.randint(-1, 1)
    return random.choice((random.randint(1, 20), random.randint(1, 700), near_a_tile))


def random_config(random: Random) -> dict[str, Value]:
    config: dict[str, Value] = {
        "batch": random.randint(1, 5),
        "heads": random.choice((1, 2, 3, 4, 6, 8)),
        "seq": random_length(random),
        "dim": 64,
    }
    # What every rung takes.
    if random.random() < 0.4:
        config["keys"] = random_length(random)
    if random.random() < 0.3:
        config["scale"] = random.choice((0.0, -0.125, 0.01, 0.3, 1.0))
    if random.random() < 0.2:
        config["packed"] = True
    if random.random() < 0.3:
        return config

    config["dim"] = random.choice((64, 128, 8 * random.randint(1, 16)))
    features: dict[str, Value] = {
        "dtype": "bf16",
        "causal": True,
        "kv_heads": random.choice((1, 2)),
        "mask": random.choice(list(MASKS)),
    }
    config |= {name: value for name, value in features.items() if random.random() < 0.5}
    # SDPA itself refuses the first of these pairs with causal, and gives NaN for the second. Edge
    # cases cover them by name.
    if "mask" in config or float(config.get("scale", 1)) <= 0:
        config.pop("causal", None)
    return config


# Each combination is a unit to compile, so the draws keep to those of the declared cases.
FURTHER_FEATURES: tuple[Features, ...] = (
    {"dim": 64, "mask": "window"},
    {"dim": 64, "mask": "documents"},
    {"dim": 64, "mask": "head-blocks"},
    {"dim": 128, "dtype": "bf16", "mask": "window"},
    {"dim": 128, "dtype": "bf16", "mask": "blocks"},
    {"dim": 64, "dtype": "bf16", "dropout": 0.1},
    {"dim": 64, "dtype": "bf16", "dropout": 0.5, "mask": "scattered"},
    {"dim": 128, "causal": True, "dropout": 0.03},
    {"dim": 256},
    {"dim": 200, "dtype": "bf16", "causal": True},
    {"dim": 256, "dtype": "bf16", "mask": "documents"},
    {"dim": 192, "dtype": "bf16", "causal": True, "value_dim": 128},
)


def random_further(random: Random, features: Features) -> dict[str, Value]:
    config: dict[str, Value] = {
        "batch": random.randint(1, 5),
        "heads": random.choice((1, 2, 3, 4, 6, 8)),
        "seq": 1 + random_length(random) * random.randint(1, 3),  # one row would be a key mask
    }
    if random.random() < 0.5:
        config["keys"] = random_length(random) * random.randint(1, 3)
    if random.random() < 0.5:
        config["kv_heads"] = random.choice((1, 2))
    if features.get("mask") == "window":
        config["window"] = random_length(random)
    return config | dict(features)


def drawn_cases(
    params: Params,
    combinations: Sequence[Features],
    draw: Callable[[Random, Features], dict[str, Value]],
) -> list[Case]:
    """A random case of each combination. Unlike the fuzzer's own, they spare users' candidates."""
    random = Random(params.seed)
    return [
        Case(
            f"drawn-{number}",
            draw(random, features),
            values=random.choice(("randn", "randn", "3*randn", "tiny")),
            layout=random.choice(("contiguous", "transposed", "strided", "offset")),
            tags=("edge", OPT_IN),
        )
        for number, features in enumerate(combinations, 1)
    ]

"""The attention cases, and what a case's config means.

Required: batch, heads, seq (the queries) and dim. Optional: keys (default seq), kv_heads (default
heads), dtype ("fp16" or "bf16"), causal, scale, packed (Q, K and V are slices of one projection),
constant (every element of Q and K) and mask, which is a key of MASKS.
"""

import math
from itertools import product
from random import Random
from typing import NamedTuple

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case, Value

Shape = tuple[int, int, int, int]  # batch, heads, seq, dim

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
    return (headline, *others, *_STANDARD, *_HARDER, *_MODELS, *_EDGES, *_CPU)


MASKS = {
    "padding": "boolean [B, 1, 1, keys]; each sequence keeps from half to all of its keys",
    "scattered": "boolean [B, H, 1, keys], random; the first sequence's first head keeps none",
    "boolean": "boolean [B, 1, seq, keys], random; the first row is all False",
    "bias": "additive [1, H, seq, keys] in fp32, random, with some -inf",
    "finfo-min": "additive [B, 1, seq, keys] in the inputs' dtype: padding, as Hugging Face has it",
}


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


def flops(case: Case) -> float:
    """Two products over the scores that causality leaves. A mask is not counted as a saving."""
    p = sizes_of(case)
    scores = p.queries * p.keys
    if p.causal:
        side = min(p.queries, p.keys)
        scores = side * (side + 1) // 2 + (p.queries - side) * p.keys
    return 4.0 * p.batch * p.heads * scores * p.dim


def moved_bytes(case: Case) -> float:
    """Q, K, V and the output once each, at two bytes an element."""
    p = sizes_of(case)
    return 4.0 * p.batch * p.dim * (p.heads * p.queries + p.kv_heads * p.keys)


def random_config(random: Random) -> dict[str, Value]:
    def length() -> int:
        near_a_tile = 64 * random.randint(1, 8) + random.randint(-1, 1)
        return random.choice((random.randint(1, 20), random.randint(1, 700), near_a_tile))

    config: dict[str, Value] = {
        "batch": random.randint(1, 5),
        "heads": random.choice((1, 2, 3, 4, 6, 8)),
        "seq": length(),
        "dim": 64,
    }
    # What every rung takes.
    if random.random() < 0.4:
        config["keys"] = length()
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

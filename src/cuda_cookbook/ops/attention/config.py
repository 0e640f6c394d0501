"""What a case's config means.

Required: batch, heads, seq (the queries) and dim. Optional: keys (default seq), kv_heads (default
heads), dtype ("fp16" or "bf16"), causal, scale, packed (Q, K and V are slices of one projection),
constant (every element of Q and K) and mask, which is a key of MASKS.
"""

import math
from random import Random
from typing import NamedTuple

from cuda_cookbook.core.recipe import Case, Value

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

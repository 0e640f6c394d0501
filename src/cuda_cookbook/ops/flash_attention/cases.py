"""The cases of `flash-attention`, and what a case's config means.

Sizes are those of `attention`: batch, heads, seq and dim, and perhaps keys, kv_heads, value_dim and
dtype. Options: causal, left and right (the window), scale, cap, dropout, sinks and lse.

A packed case has a batch of 1, and seq and keys count all rows. They are cut into documents either
at random, from `shortest` to `longest` rows each, or as `lengths` and `key_lengths` list them. Then
`before` and `after` more rows belong to none, and with `poisoned` those and the second document
hold NaN.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from random import Random

from cuda_cookbook.core.recipe import Case, Value
from cuda_cookbook.ops.attention.cases import (
    ROWS,
    Features,
    Shape,
    random_length,
    scores_in_band,
    sizes_of,
    value_dim_of,
)

NO_LIMIT = -1


def _case(name: str, shape: Shape, *tags: str, **features: Value) -> Case:
    config = dict(zip(("batch", "heads", "seq", "dim"), shape, strict=True)) | features
    return Case(name, config, tags=tags)


def edge(name: str, shape: Shape, **features: Value) -> Case:
    return _case(name, shape, "edge", **features)


def _listed(name: str, heads: int, lengths: str, **features: Value) -> Case:
    return edge(name, (1, heads, 1, 64), lengths=lengths, **features)


_CAUSAL_BF16: Features = {"dtype": "bf16", "causal": True}
_DOCUMENTS: Features = {"kv_heads": 8, "shortest": 64, "longest": 2048}
# All but the log-sum-exp, which a cap's polynomial costs a digit. A test of its own bounds that.
EVERYTHING: Features = {"dtype": "bf16", "cap": 5.0, "dropout": 0.2, "sinks": True}

CASES = (
    _case("packed", (1, 32, 16384, 128), ROWS, **_CAUSAL_BF16, **_DOCUMENTS),
    _case("window", (2, 16, 8192, 128), ROWS, **_CAUSAL_BF16, left=1023),
    _case("cap", (4, 16, 4096, 128), ROWS, **_CAUSAL_BF16, cap=50.0),
    # Windows, and causality that is aligned bottom-right.
    edge("more-queries", (2, 3, 400, 64), keys=130, causal=True),
    edge("more-keys", (2, 3, 130, 64), keys=700, causal=True),
    edge("one-query", (3, 4, 1, 64), keys=700, kv_heads=2, left=300),
    edge("wide-window", (2, 3, 197, 64), left=5000, right=5000),
    edge("diagonal", (2, 3, 333, 64), left=0, right=0),
    edge("both-sides", (2, 3, 1000, 64), left=129, right=63),
    edge("right-only", (2, 3, 500, 64), keys=300, right=70),
    edge("window-d128", (2, 4, 1100, 128), **_CAUSAL_BF16, kv_heads=2, left=256),
    edge("odd-head", (2, 3, 200, 59), value_dim=59, left=64),
    edge("negative-scale", (2, 3, 333, 64), left=100, causal=True, scale=-0.2),
    # Packing.
    _listed("empty-documents", 9, "0 1 0 1", key_lengths="0 3 0 5", kv_heads=3),
    _listed("no-keys", 2, "70 200 3 0 150", key_lengths="0 90 0 40 260", causal=True),
    _listed("spare-rows", 2, "300 500 144", after=2, causal=True),
    _listed("late-start", 2, "129 64", before=70, after=200),
    _listed("poisoned", 2, "100 50 333 1", before=3, after=5, poisoned=True, causal=True),
    edge("many-documents", (1, 2, 9000, 64), shortest=0, longest=12),
    edge("one-long-document", (1, 2, 3000, 64), shortest=3000, longest=3000, left=700, right=9),
    edge("packed-d128", (1, 6, 2001, 128), **_CAUSAL_BF16, kv_heads=2, shortest=1, longest=700),
    edge("packed-192", (1, 2, 1500, 192), **_CAUSAL_BF16, value_dim=128, longest=600),
    # A cap: far above the logits, among them, and far below them.
    edge("cap-mild", (2, 2, 333, 128), **_CAUSAL_BF16, cap=50.0),
    replace(edge("cap-mixed", (2, 2, 333, 128), **_CAUSAL_BF16, cap=50.0), values="3*randn"),
    edge("cap-tight", (2, 2, 333, 128), **_CAUSAL_BF16, cap=0.25),
    edge("cap-256", (1, 4, 700, 256), **_CAUSAL_BF16, kv_heads=2, left=255, cap=3.0),
    # Sinks, the log-sum-exp and dropout.
    edge("sinks", (2, 8, 333, 64), **_CAUSAL_BF16, kv_heads=2, left=127, sinks=True),
    edge("sinks-alone", (2, 4, 300, 64), **_CAUSAL_BF16, keys=100, sinks=True, lse=True),
    edge("lse", (2, 3, 400, 64), keys=130, causal=True, lse=True),
    edge("packed-lse", (1, 3, 900, 64), longest=400, after=7, lse=True),
    edge("dropout", (3, 4, 333, 128), keys=500, left=200, right=30, dropout=0.1),
    edge("everything", (1, 4, 1500, 64), **EVERYTHING, kv_heads=2, longest=500, left=99),
    _case("small-window", (2, 4, 96, 64), "cpu", causal=True, left=20),
    _case("small-packed", (1, 4, 300, 64), "cpu", kv_heads=2, causal=True, longest=100),
)


def is_packed(case: Case) -> bool:
    return "longest" in case.config or "lengths" in case.config


def window_of(case: Case) -> tuple[int, int]:
    return case.get("left", NO_LIMIT), 0 if case.get("causal") else case.get("right", NO_LIMIT)


def lengths_of(case: Case) -> tuple[list[int], list[int]]:
    """Of each sequence's queries, and of its keys."""
    p = sizes_of(case)
    if not is_packed(case):
        return [p.queries] * p.batch, [p.keys] * p.batch
    if "lengths" in case.config:
        queries, keys = case["lengths"], case.get("key_lengths", case["lengths"])
        return [*map(int, queries.split())], [*map(int, keys.split())]
    # They depend on the config alone, so that the count of the arithmetic is exact.
    random = Random(p.queries)
    queries = [*_cut(p.queries, case.get("shortest", 1), case["longest"], random)]
    if "keys" not in case.config:
        return queries, queries
    cuts = [0, *sorted(random.randint(0, p.keys) for _ in queries[1:]), p.keys]
    return queries, [end - start for start, end in pairwise(cuts)]


def _cut(total: int, shortest: int, longest: int, random: Random) -> Iterator[int]:
    while total:
        yield (length := min(total, random.randint(min(shortest, longest), max(longest, 1))))
        total -= length


def offsets_of(case: Case) -> tuple[list[int], list[int]]:
    queries, keys = ([*accumulate(n, initial=case.get("before", 0))] for n in lengths_of(case))
    return queries, keys


def rows_of(case: Case) -> tuple[int, int]:
    """The length of the queries' tensor, and of the keys'."""
    if not is_packed(case):
        return sizes_of(case)[3:5]
    queries, keys = (offsets[-1] + case.get("after", 0) for offsets in offsets_of(case))
    return queries, keys


def flops(case: Case) -> float:
    """Two products over the scores that are visible."""
    (left, right), scores = window_of(case), 0
    for queries, keys in zip(*lengths_of(case), strict=True):
        lowest = -queries if left == NO_LIMIT else keys - queries - left
        highest = keys if right == NO_LIMIT else keys - queries + right
        scores += scores_in_band(queries, keys, lowest, highest)
    return 2.0 * case["heads"] * scores * (case["dim"] + value_dim_of(case))


def moved_bytes(case: Case) -> float:
    """Q, K, V and the output once each, at two bytes an element."""
    p, (queries, keys) = sizes_of(case), map(sum, lengths_of(case))
    return 2.0 * (p.heads * queries + p.kv_heads * keys) * (p.dim + value_dim_of(case))


# Each combination is a unit to compile, so the draws keep to those of the declared cases.
_COMBINATIONS: tuple[tuple[bool, Features], ...] = (
    (False, {"dim": 64}),
    (True, {"dim": 64}),
    (False, {"dim": 128, "dtype": "bf16"}),
    (True, {"dim": 128, "dtype": "bf16"}),
    (True, {"dim": 192, "dtype": "bf16", "value_dim": 128}),
    (False, {"dim": 256, "dtype": "bf16", "cap": 3.0}),
    (False, {"dim": 64, "dtype": "bf16", "sinks": True}),
    (False, {"dim": 128, "dropout": 0.1}),
    (True, {"dim": 64, **EVERYTHING}),
)


def random_config(random: Random) -> dict[str, Value]:
    packed, features = random.choice(_COMBINATIONS)
    config: dict[str, Value] = {
        "batch": 1 if packed else random.randint(1, 4),
        "heads": random.choice((1, 2, 3, 4, 6, 8)),
        "seq": random_length(random) * (random.randint(1, 5) if packed else 1) + 1,
        **features,
    }
    options: dict[str, Value] = {
        "keys": random_length(random) * (random.randint(1, 5) if packed else 1) + 1,
        "kv_heads": random.choice((1, 2)),
        "scale": random.choice((0.0, -0.125, 0.01, 0.3)),
        "causal": True,
        "right": random_length(random) - 1,
    }
    if packed:
        config["longest"] = random_length(random)
        options |= {"shortest": 0, "after": random.randint(1, 150), "left": random_length(random)}
    config |= {name: value for name, value in options.items() if random.random() < 0.4}
    if not packed:  # a window that hides nothing would be plain attention
        config["left"] = random.randrange(int(config.get("keys", config["seq"])) - 1)
    if config["dim"] == 64 and random.random() < 0.3:
        config["dim"] = random.randint(1, 64)
    return config

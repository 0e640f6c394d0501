"""The decoding cases. A config means what it does for the `attention` recipe."""

from random import Random
from typing import Any

from cuda_cookbook.core.recipe import Case, Value
from cuda_cookbook.ops.attention.cases import MASKS

# Each family is one compiled unit, and the cases keep to these so that a build stays short.
_LLAMA: dict[str, Value] = {"heads": 32, "kv_heads": 8, "seq": 1, "dim": 128, "dtype": "bf16"}
_MANY_ROWS = {**_LLAMA, "heads": 8, "kv_heads": 2, "seq": 16}
_MASKED = {"heads": 14, "kv_heads": 2, "seq": 3, "dim": 64, "mask": "padding"}
_WIDE = {"heads": 8, "kv_heads": 4, "seq": 1, "dim": 256}


def _edge(name: str, family: dict[str, Any], keys: int, **changes: Any) -> Case:
    how = {field: changes.pop(field) for field in ("values", "layout") if field in changes}
    return Case(name, {"batch": 2, **family, "keys": keys, **changes}, tags=("edge",), **how)


CASES = (
    Case("b1-8k", {"batch": 1, **_LLAMA, "keys": 8192}, tags=("standard",)),
    Case("b1-32k", {"batch": 1, **_LLAMA, "keys": 32768}, tags=("standard",)),
    Case("b16-4k", {"batch": 16, **_LLAMA, "keys": 4096}, tags=("standard",)),
    _edge("one-key", _LLAMA, 1),
    _edge("ragged", _LLAMA, 1001, seq=3),
    _edge("by-token", _LLAMA, 777, layout="transposed"),
    _edge("misaligned", _LLAMA, 333, layout="offset"),
    _edge("one-key-head", _LLAMA, 40_000, batch=1, heads=16, kv_heads=1),
    _edge("heads-of-80", _LLAMA, 515, kv_heads=32, dim=80),
    _edge("peaked", _LLAMA, 2000, values="8*randn"),
    _edge("huge-logits", _LLAMA, 600, constant=133120.0),
    _edge("scale-zero", _LLAMA, 300, scale=0.0),
    _edge("batch-65536", _LLAMA, 3, batch=65536, heads=1, kv_heads=1, dim=72),
    _edge("16-queries", _MANY_ROWS, 1500),
    _edge("64-queries", _MANY_ROWS, 1500, seq=64),
    _edge("causal", _MANY_ROWS, 300, seq=37, causal=True, scale=-0.125),
    *(_edge(mask, _MASKED, 1100, mask=mask) for mask in MASKS),
    _edge("heads-of-256", _WIDE, 900),
    Case("small", {"batch": 2, **_LLAMA, "heads": 8, "kv_heads": 2, "keys": 200}, tags=("cpu",)),
)


def random_config(random: Random) -> dict[str, Value]:
    family, (fewest_rows, most_rows), (least_dim, most_dim) = random.choice(
        (
            (_LLAMA, (1, 16), (72, 128)),
            (_LLAMA, (1, 16), (128, 128)),
            (_MANY_ROWS, (33, 64), (72, 128)),
            (_MASKED, (17, 32), (8, 64)),
            (_WIDE, (1, 32), (136, 256)),
        )
    )
    group, kv_heads = random.choice((1, 2, 3, 4, 7, 8)), random.choice((1, 2, 5))
    near_a_tile = 64 * random.randint(1, 20) + random.randint(-1, 1)
    config: dict[str, Any] = {
        **family,
        "batch": random.randint(1, 5),
        "heads": group * kv_heads,
        "kv_heads": kv_heads,
        "seq": random.randint(-(-fewest_rows // group), most_rows // group),
        "keys": random.choice((random.randint(1, 100), random.randint(1, 5000), near_a_tile)),
        "dim": random.randrange(least_dim, most_dim + 1, 8),
    }
    if "mask" in config:
        config["mask"] = random.choice(list(MASKS))
    elif random.random() < 0.2:
        config["causal"] = True
    elif random.random() < 0.3:
        config["scale"] = random.choice((0.0, -0.125, 0.01, 0.3, 1.0))
    return config

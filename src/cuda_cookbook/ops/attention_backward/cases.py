"""The cases: a choice of attention's own, and some that are awkward only on the way back."""

from __future__ import annotations

from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING

from cuda_cookbook.core.recipe import Case, Value, selects
from cuda_cookbook.ops.attention import cases as forward_cases
from cuda_cookbook.ops.attention import config as forward_config

if TYPE_CHECKING:
    from cuda_cookbook.core.params import Params

_STANDARD = ("s512", "gpt2", "s4096-d128-causal")
_OTHERS = ("s512-padded", "bert-large", "llama3-8b", "edge", "cpu")


def _edge(name: str, seq: int, dim: int, **features: Value) -> Case:
    return Case(name, {"batch": 2, "heads": 4, "seq": seq, "dim": dim, **features}, tags=("edge",))


_EDGES = (
    _edge("unseen-keys", 130, 128, keys=700, causal=True),
    _edge("long-queries", 700, 64, keys=130, causal=True),
    _edge("one-group", 333, 80, kv_heads=1, causal=True),
    _edge("padded-groups", 333, 64, kv_heads=2, mask="scattered"),
    _edge("gradient-of-a-sum", 200, 64, broadcast_gradient=True),
)

# Under large logits only the few rows with a near tie have a gradient, and so set the tolerance.
_FEWEST_RANDOM_ROWS = 4096


def all_cases(params: Params) -> tuple[Case, ...]:
    forward = forward_cases.all_cases(params)
    # None is a "grid" case here: the fixed tolerance is for the output, not for gradients.
    standard = (replace(case, tags=("standard",)) for case in forward if case.name in _STANDARD)
    return (*standard, *(case for case in forward if selects(_OTHERS, case)), *_EDGES)


def random_config(random: Random) -> dict[str, Value]:
    config = forward_config.random_config(random)
    rows_per_sequence = int(config["heads"]) * int(config["seq"])
    fewest_sequences = -(-_FEWEST_RANDOM_ROWS // rows_per_sequence)
    return config | {"batch": max(int(config["batch"]), fewest_sequences)}

"""The attention cases. `config.py` says what their keys mean."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING

from cuda_cookbook.core.recipe import Case, Value

if TYPE_CHECKING:
    from cuda_cookbook.core.params import Params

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

"""Holds decoding to the bars that no receipt covers. Exits 1 on a miss. Needs a GPU.

`cc.attention` meets SDPA's fastest backend on named shapes and on random ones of 1 to 64 queries.
Then `flash_attn_with_kvcache` reads the named shapes from shuffled pages, and contiguously.
With COOKBOOK_PORTABLE=1 the only rival is the flash backend, which has the same instructions.
"""

import argparse
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

import cuda_cookbook as cc
from benchmarks.shapes import MOST_CALLS, Contenders, size, times_us, warmed_up
from cuda_cookbook.flash import flash_attn_with_kvcache
from cuda_cookbook.runtime.kernel import portable_forced

COLD_BYTES = 1 << 28  # calls take turns on caches of this size in all, so that L2 holds none


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int = 128
    dtype: torch.dtype = torch.bfloat16

    @property
    def cache_bytes(self) -> int:
        return 4 * self.batch * self.kv_heads * self.keys * self.dim


NAMED_BARS = {
    Shape(1, 32, 8, 1, 8192): 1.15,
    Shape(1, 32, 8, 1, 32768): 1.04,
    Shape(1, 8, 8, 3, 65536, dtype=torch.float16): 1.04,
    Shape(16, 32, 8, 1, 4096): 0.99,
    Shape(64, 32, 8, 1, 1024): 0.99,
}
RANDOM_BAR, PORTABLE_BAR = 0.99, 1.0
PAGE_BARS = {256: 0.95, 16: 0.85}


def random_shapes(random: Random) -> Iterator[Shape]:
    while True:
        step, group = random.choice((0, 1)), random.choice((1, 1, 2, 4, 4, 7, 8))
        batch, kv_heads = size(random, 1, 64, step), size(random, 1, 32, 0)
        queries = random.choice((1, size(random, 1, 64, step), size(random, 1, 64, step)))
        keys, dim = size(random, 512, 1 << 17, step), random.choice((64, 128, 128))
        shape = Shape(batch, group * kv_heads, kv_heads, queries, keys, dim)
        if 4 <= shape.heads <= 64 and 1 << 22 <= shape.cache_bytes <= 1 << 30:
            yield shape


def drawn(shape: Shape) -> list[tuple[Tensor, ...]]:
    """Sets of query, key and value, as [batch, heads, rows, dim]."""
    randn = partial(torch.randn, device="cuda", dtype=shape.dtype)
    sizes = [(shape.heads, shape.queries), *2 * [(shape.kv_heads, shape.keys)]]
    count = min(MOST_CALLS, math.ceil(COLD_BYTES / shape.cache_bytes))
    return [tuple(randn(shape.batch, *rows, shape.dim) for rows in sizes) for _ in range(count)]


def in_turn(
    function: Callable[..., object], sets: list[tuple[Tensor, ...]], **options: object
) -> Callable[[], object]:
    turns = cycle(sets)
    return lambda: function(*next(turns), **options)


def against_sdpa(shape: Shape) -> Contenders:
    call = partial(in_turn, sets=drawn(shape), enable_gqa=shape.heads != shape.kv_heads)
    contenders: Contenders = {"ours": (cc.strict, call(cc.attention))}
    for name in ("flash",) if portable_forced() else ("cudnn", "flash", "efficient"):
        backend = getattr(SDPBackend, f"{name.upper()}_ATTENTION")
        contenders[name] = partial(sdpa_kernel, backend), call(sdpa)
    return contenders


def against_contiguous(shape: Shape, page_keys: int) -> Contenders:
    sets = [tuple(x.transpose(1, 2).contiguous() for x in tensors) for tensors in drawn(shape)]
    pages = [(q, *(x.view(-1, page_keys, *x.shape[2:]) for x in caches)) for q, *caches in sets]
    table = torch.randperm(len(pages[0][1]), device="cuda").int().view(shape.batch, -1)
    lengths = table.new_full((shape.batch,), shape.keys)
    call = partial(in_turn, flash_attn_with_kvcache, cache_seqlens=lengths)
    return {
        "ours": (cc.strict, call(pages, block_table=table)),
        "contiguous": (cc.strict, call(sets)),
    }


def meets(bar: float, title: str, contenders: Contenders) -> bool:
    us = times_us(warmed_up(contenders))
    ours = us.pop("ours")
    rival = min(us, key=us.__getitem__)
    ratio = us[rival] / ours
    verdict = "meets" if ratio >= bar else "MISSES"
    print(f"{title:52} {ours:8.1f} µs  {ratio:5.3f}× {rival:10} {verdict} {bar}", flush=True)
    return ratio >= bar


def title_of(shape: Shape) -> str:
    return "B{} H{}/{}, {} against {} keys, D{}".format(*shape)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=40, help="how many random ones")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # a backend that refuses a shape warns

    shapes = random_shapes(Random(options.seed))
    bars = NAMED_BARS | {next(shapes): RANDOM_BAR for _ in range(options.shapes)}
    with torch.cuda.stream(torch.cuda.Stream()):
        met = [
            meets(PORTABLE_BAR if portable_forced() else bar, title_of(shape), against_sdpa(shape))
            for shape, bar in bars.items()
        ]
        met += [
            meets(bar, f"{title_of(shape)}, pages of {keys}", against_contiguous(shape, keys))
            for shape in NAMED_BARS
            for keys, bar in PAGE_BARS.items()
        ]
    print(f"{sum(met)} of {len(met)} bars are met on {torch.cuda.get_device_name()}.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())

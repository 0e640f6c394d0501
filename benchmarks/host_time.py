"""What a call costs the host, beside its twin. Exits 1 if an op misses its bar. Needs a GPU.

The tensors are small, so the GPU keeps up and the wall clock sees only the host.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

import cuda_cookbook as cc

ROUNDS, CALLS = 25, 100
MOST_NEW_LENGTH_US = 100

Call = Callable[[], object]


def medians_us(*calls: Call) -> list[float]:
    """In interleaved rounds, of which the first warms up."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS + 1):
        for call, samples in zip(calls, times, strict=True):
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(CALLS):
                call()
            samples.append((time.perf_counter() - started) / CALLS * 1e6)
    return [statistics.median(samples[1:]) for samples in times]


def train(attend: Callable[..., Tensor], *inputs: Tensor) -> object:
    return torch.autograd.grad(attend(*inputs), inputs, inputs[0])


def rows() -> Iterator[tuple[str, Call, Call, float | None]]:
    """A name, our call, the twin's, and the most that ours may take in proportion."""
    a, b = torch.randn(2, 256, 256, device="cuda", dtype=torch.float16).unbind()
    q, k, v = (torch.randn(1, 2, 128, 64, device="cuda", dtype=torch.float16) for _ in range(3))
    leaves = [tensor.clone().requires_grad_() for tensor in (q, k, v)]
    yield "add", lambda: cc.add(a, b), lambda: torch.add(a, b), 1.5
    yield "matmul", lambda: cc.matmul(a, b), lambda: torch.matmul(a, b), 1.5
    yield "relu", lambda: cc.relu(a), lambda: torch.relu(a), None
    yield "transpose", lambda: cc.transpose(a), lambda: a.T.contiguous(), None
    yield "attention", lambda: cc.attention(q, k, v), lambda: sdpa(q, k, v), None
    both = (partial(train, attend, *leaves) for attend in (cc.attention, sdpa))
    yield "attention, both passes", next(both), next(both), 1.2


def new_length_us() -> float:
    whole = torch.randn(1, 2, (ROUNDS + 2) * CALLS, 64, device="cuda", dtype=torch.float16)
    views = [whole[:, :, :length] for length in range(64, whole.size(2))]
    turns = count()
    return medians_us(lambda: cc.attention(x := views[next(turns)], x, x))[0]


def main() -> int:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"{'call':40}{'ours µs':>9}{'twin µs':>9}{'ratio':>7}{'bar':>6}")
    missed = False
    with cc.strict():
        for name, ours, twin, bar in rows():
            ours_us, twin_us = medians_us(ours, twin)
            missed |= bar is not None and ours_us > bar * twin_us
            print(f"{name:40}{ours_us:9.1f}{twin_us:9.1f}{ours_us / twin_us:7.2f}{bar or '':>6}")
        fresh_us = new_length_us()
    print(f"{'attention, a new length at every call':40}{fresh_us:9.1f}{MOST_NEW_LENGTH_US:19} µs")
    return int(missed or fresh_us >= MOST_NEW_LENGTH_US)


if __name__ == "__main__":
    sys.exit(main())

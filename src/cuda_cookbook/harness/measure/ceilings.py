"""A card's ceilings: the maker's figures, or on an unknown card what a copy and cuBLAS reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch

from cuda_cookbook.core.recipe import Arguments, Case, Recipe
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.check.inputs import DTYPES
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.measure.timers import Calls, HeldEvents
from cuda_cookbook.results.ceilings import floor_us, maker_ceilings
from cuda_cookbook.results.receipts.bench import Ceilings

MATRIX_SIZE = 4096
COPIED_L2S = 8
SAMPLES = 5
TIMEOUT_S = 120.0

# The floor is set by tensor cores in every precision: an fp32 product can be made of fp16 ones.
FASTEST_PRECISION = "fp16"
EIGHT_BIT_PRECISIONS, EIGHT_BIT_GAIN = ("fp8", "int8"), 2


@dataclass(frozen=True)
class Limits:
    ceilings: Ceilings | None = None
    floor_us: float = 0.0


def limits_for(recipe: Recipe, case: Case, device: str) -> Limits:
    precision = recipe.precision(case) if recipe.precision else None
    ceilings = ceilings_of(device, precision or FASTEST_PRECISION)
    if ceilings is None:
        return Limits()
    is_slower = precision in ("fp32", "tf32")
    fastest = (ceilings_of(device, FASTEST_PRECISION) if is_slower else None) or ceilings
    flops, bytes_moved = (count or 0.0 for count in recipe.counts(case))
    if precision is None:  # it may have 8-bit inputs
        flops /= EIGHT_BIT_GAIN
    card = torch.cuda.get_device_properties(device)
    floor = floor_us(fastest, flops, bytes_moved, l2_bytes=card.L2_cache_size, gpu=card.name)
    return Limits(ceilings, floor)


@cache
def ceilings_of(device: str, precision: str) -> Ceilings | None:
    if precision in EIGHT_BIT_PRECISIONS:
        half = ceilings_of(device, FASTEST_PRECISION)
        return half and half.model_copy(update={"gflop_per_s": EIGHT_BIT_GAIN * half.gflop_per_s})
    if device == "cpu" or precision not in DTYPES:
        return None
    return maker_ceilings(describe_machine(device).gpu, precision) or workers.run(
        measure_ceilings, device, precision, timeout_s=TIMEOUT_S
    )


def measure_ceilings(device: str, precision: str) -> Ceilings:
    """Sets PyTorch's TF32 switch, so run it in a worker."""
    torch.cuda.set_device(device)
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    timer = HeldEvents(torch.device(device))

    def best_us(function: Callable[..., object], *tensors: torch.Tensor) -> float:
        calls = Calls(function, [Arguments(tensors)] * 4, lambda: None, lambda _: None, False)
        return min(timer.sample(calls).call_us for _ in range(SAMPLES))

    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE, device=device).to(DTYPES[precision])
    l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    vector = torch.randn(max(COPIED_L2S * l2_bytes, 1 << 28) // 4, device=device)
    return Ceilings(
        origin="measured",
        gflop_per_s=round(2 * MATRIX_SIZE**3 / best_us(torch.matmul, matrix, matrix) / 1e3),
        gb_per_s=round(2 * vector.nbytes / best_us(torch.clone, vector) / 1e3),
    )

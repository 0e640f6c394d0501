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

# Where a recipe names no precision, nothing is refused that tensor cores could have done.
FASTEST_PRECISION = "fp16"


@dataclass(frozen=True)
class Limits:
    ceilings: Ceilings | None = None
    floor_us: float = 0.0


def limits_for(recipe: Recipe, case: Case, device: str) -> Limits:
    ceilings = ceilings_of(
        device, recipe.precision(case) if recipe.precision else FASTEST_PRECISION
    )
    if ceilings is None:
        return Limits()
    card = torch.cuda.get_device_properties(device)
    work = recipe.flops(case), recipe.bytes(case)
    return Limits(ceilings, floor_us(ceilings, *work, l2_bytes=card.L2_cache_size, gpu=card.name))


@cache
def ceilings_of(device: str, precision: str) -> Ceilings | None:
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

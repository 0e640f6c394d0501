"""Asks NVML for one thing at a time, so that a gap costs a field and not the run."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import median
from typing import Any

import pynvml

from cuda_cookbook.results.receipts.bench import GpuState

# NVML's bits, less "idle" and the clock settings, which say nothing about a disturbance.
THROTTLE_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "temperature",
    0x40: "hardware temperature",
    0x80: "power brake",
}


def ask(query: Callable[..., Any], *arguments: object) -> Any:
    """None where NVML is missing or lacks the field, as under MIG and WSL."""
    try:
        _start()
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def handle_of(device: str) -> Any:
    """By UUID: under CUDA_VISIBLE_DEVICES, NVML's numbering is not CUDA's."""
    import torch

    uuid = torch.cuda.get_device_properties(device).uuid
    handles = (ask(pynvml.nvmlDeviceGetHandleByUUID, f"{kind}-{uuid}") for kind in ("GPU", "MIG"))
    return next((handle for handle in handles if handle is not None), None)


@cache
def _start() -> None:
    pynvml.nvmlInit()


def read_gpu_state(handle: object, own_processes: int) -> GpuState:
    milliwatts = ask(pynvml.nvmlDeviceGetPowerUsage, handle)
    reasons = ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
    # Counted rather than matched by id, since a container renumbers its processes.
    processes = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    return GpuState(
        sm_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        power_w=None if milliwatts is None else round(milliwatts / 1e3),
        temperature_c=ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
        throttle_reasons=tuple(name for bit, name in THROTTLE_REASONS.items() if reasons & bit),
        other_processes=max(0, len(processes) - own_processes) if processes else None,
    )


def merge_gpu_states(states: Sequence[GpuState]) -> GpuState | None:
    """Typical clocks and power; the worst of everything else."""
    if not states:
        return None
    others = _of_known(max, (state.other_processes for state in states))
    return GpuState(
        sm_clock_mhz=_of_known(median, (state.sm_clock_mhz for state in states)),
        memory_clock_mhz=_of_known(median, (state.memory_clock_mhz for state in states)),
        power_w=_of_known(median, (state.power_w for state in states)),
        temperature_c=_of_known(max, (state.temperature_c for state in states)),
        throttle_reasons=tuple(sorted({r for state in states for r in state.throttle_reasons})),
        other_processes=None if others is None else int(others),
    )


def _of_known(
    summarise: Callable[[list[float]], float], values: Iterable[float | None]
) -> float | None:
    known = [value for value in values if value is not None]
    return summarise(known) if known else None

"""Asks NVML for one thing at a time, so that a gap costs a field and not the run."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pynvml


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

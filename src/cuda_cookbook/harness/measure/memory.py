"""How much of a device's memory a measurement may count on."""

import os

import torch

# A process keeps freed blocks for reuse, up to this share of the card.
KEPT_SHARE = 1 / 32

CONTEXT_BYTES = 600e6
SET_COPIES = 3  # the inputs, their next values, and outputs with room for a contender's own needs
REFERENCE_COPIES = 8  # float64 inputs and results, and the errors


def free_bytes(device: str) -> int:
    if device == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return torch.cuda.mem_get_info(device)[0]


def workers_that_fit(free: float, case_bytes: float, set_bytes: float) -> int:
    """`set_bytes` covers all the input sets of one worker. Zero means that the case cannot run."""
    for_workers = free - REFERENCE_COPIES * case_bytes
    if for_workers < SET_COPIES * case_bytes:
        return 0
    return max(1, int(for_workers // (CONTEXT_BYTES + SET_COPIES * set_bytes)))


def give_back_spare(device: torch.device) -> None:
    """Other processes need it, but freeing and allocating again is too slow to do every time."""
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        if torch.cuda.memory_reserved(device) > KEPT_SHARE * total:
            torch.cuda.empty_cache()

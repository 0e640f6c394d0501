"""Keeps page faults out of a time on the host."""

import ctypes

# glibc's settings, and the most that each takes.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LIMITS_BYTES = {M_TRIM_THRESHOLD: 2**31 - 1, M_MMAP_THRESHOLD: 32 << 20}


def keep_freed_pages() -> None:
    """By default, the heap's history decides whether a sample's outputs go back to the system.

    Where they do, the next sample faults them in again, which can triple its time.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting, limit in LIMITS_BYTES.items():
            mallopt(setting, limit)

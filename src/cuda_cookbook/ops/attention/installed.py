"""Which of FlashAttention's packages are installed, found without importing them."""

from functools import cache
from importlib.util import find_spec


@cache
def has_flash_attn() -> bool:
    """FlashAttention-4 alone makes `flash_attn` a namespace, which has no file of its own."""
    spec = find_spec("flash_attn")
    return spec is not None and spec.origin is not None

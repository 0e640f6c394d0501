"""What a user would call instead: each backend of SDPA, and FlashAttention's own package."""

import re
import warnings
from functools import partial
from typing import Any

from torch import Tensor
from torch.backends import cuda as backends
from torch.nn.functional import scaled_dot_product_attention

from cuda_cookbook.core.errors import UnsupportedError

_REFUSAL = re.compile(
    "No available kernel|No viable backend|No (valid )?execution plans|Explicit attn_mask"
    "|invalid dtype for bias|not correctly aligned"
)


# Each backend's switch, as (read, set). `sdpa_kernel` flips the same ones, but takes longer than
# SDPA itself, and the host time would be charged to the baseline.
_SWITCHES = {
    "cudnn": (backends.cudnn_sdp_enabled, backends.enable_cudnn_sdp),
    "flash": (backends.flash_sdp_enabled, backends.enable_flash_sdp),
    "efficient": (backends.mem_efficient_sdp_enabled, backends.enable_mem_efficient_sdp),
    "math": (backends.math_sdp_enabled, backends.enable_math_sdp),
}


def _with_backend(backend: str, *args: Any, **kwargs: Any) -> Tensor:
    before = [(enable, enabled()) for enabled, enable in _SWITCHES.values()]
    try:
        for name, (_, enable) in _SWITCHES.items():
            enable(name == backend)
        # A refusal comes with one warning for each backend that was not asked for.
        with warnings.catch_warnings(action="ignore"):
            return scaled_dot_product_attention(*args, **kwargs)
    except RuntimeError as error:
        if not _REFUSAL.search(str(error)):
            raise
        raise UnsupportedError(f"SDPA's {backend} backend does not take the case") from error
    finally:
        for enable, was_enabled in before:
            enable(was_enabled)


default = scaled_dot_product_attention
cudnn = partial(_with_backend, "cudnn")
flash = partial(_with_backend, "flash")
efficient = partial(_with_backend, "efficient")
math = partial(_with_backend, "math")


def flash_attn(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    causal = options.get("is_causal", False)
    if "attn_mask" in options:
        raise UnsupportedError("flash_attn takes no mask")
    if causal and query.size(2) != key.size(2):
        raise UnsupportedError("flash_attn aligns a causal mask bottom-right, and SDPA top-left")
    try:
        from flash_attn import flash_attn_func
    except ImportError as error:
        raise UnsupportedError(f"flash_attn is installed but does not load: {error}") from error
    query, key, value = (t.transpose(1, 2) for t in (query, key, value))
    out = flash_attn_func(query, key, value, softmax_scale=options.get("scale"), causal=causal)
    return out.transpose(1, 2)

"""What a user would call instead: each backend of SDPA, FlexAttention, and FlashAttention."""

import re
import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda as backends
from torch.nn.functional import scaled_dot_product_attention

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.recipe import Implementation
from cuda_cookbook.ops.attention import peers
from cuda_cookbook.ops.baselines import through_autograd

_REFUSAL = re.compile(
    "No available kernel|No viable backend|No (valid )?execution plans|Explicit attn_mask"
    "|invalid dtype for bias|not correctly aligned|Invalid backend"
)


# Each backend's switch, as (read, set). `sdpa_kernel` flips the same ones, but takes longer than
# SDPA itself, and the host time would be charged to the baseline.
_SWITCHES = {
    "cudnn": (backends.cudnn_sdp_enabled, backends.enable_cudnn_sdp),
    "flash": (backends.flash_sdp_enabled, backends.enable_flash_sdp),
    "efficient": (backends.mem_efficient_sdp_enabled, backends.enable_mem_efficient_sdp),
    "math": (backends.math_sdp_enabled, backends.enable_math_sdp),
}


def _refuse_dropout(options: dict[str, Any]) -> None:
    if "seed" in options:
        raise UnsupportedError("its dropout draws in its own way, which cannot be checked")


def default(*args: Any, **kwargs: Any) -> Tensor:
    _refuse_dropout(kwargs)
    return scaled_dot_product_attention(*args, **kwargs)


def _with_backend(backend: str, *args: Any, **kwargs: Any) -> Tensor:
    before = [(enable, enabled()) for enabled, enable in _SWITCHES.values()]
    try:
        for name, (_, enable) in _SWITCHES.items():
            enable(name == backend)
        # A refusal comes with one warning for each backend that was not asked for.
        with warnings.catch_warnings(action="ignore"):
            return default(*args, **kwargs)
    except RuntimeError as error:
        if not _REFUSAL.search(str(error)):
            raise
        raise UnsupportedError(f"SDPA's {backend} backend does not take the case") from error
    finally:
        for enable, was_enabled in before:
            enable(was_enabled)


cudnn = partial(_with_backend, "cudnn")
flash = partial(_with_backend, "flash")
efficient = partial(_with_backend, "efficient")
math = partial(_with_backend, "math")


def flash_attn(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    if value.size(3) != query.size(3):
        raise UnsupportedError("flash_attn takes one head size")
    try:
        from flash_attn import flash_attn_func
    except ImportError as error:
        raise UnsupportedError(f"flash_attn is installed but does not load: {error}") from error
    return _by_rows(flash_attn_func, query, key, value, options).transpose(1, 2)


def flash_attn_4(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    peers.require_hopper_halves(query, value)
    attend = peers.flash_attention_4().flash_attn_func
    return _by_rows(attend, query, key, value, options)[0].transpose(1, 2)


def _by_rows(
    attend: Implementation, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]
) -> Any:
    _refuse_dropout(options)
    causal = options.get("is_causal", False)
    if "attn_mask" in options:
        raise UnsupportedError("flash_attn takes no mask")
    if causal and query.size(2) != key.size(2):
        raise UnsupportedError("flash_attn aligns a causal mask bottom-right, and SDPA top-left")
    tensors = (t.transpose(1, 2) for t in (query, key, value))
    return attend(*tensors, softmax_scale=options.get("scale"), causal=causal)


def flex(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """At its best: a window reaches it as a formula, and its block mask is built beforehand."""
    _refuse_dropout(options)
    mask, score_mod = options.get("attn_mask"), None
    band = peers.Band(highest=0 if options.get("is_causal") else None)
    if mask is not None and mask.dtype == torch.bool:
        band = peers.read_once(mask, _band_of)
    elif mask is not None:
        if mask.shape != (1, *query.shape[1:3], key.size(2)):
            raise UnsupportedError("it takes only a bias of shape [1, heads, queries, keys]")
        bias = mask.squeeze(0)

        def score_mod(score: Tensor, batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return score + bias[head, i, j]

    return peers.flex(query, key, value, band, options.get("scale"), score_mod)


def _band_of(mask: Tensor) -> peers.Band:
    first = mask[0, 0]
    window = int(first.sum(0).max())
    if mask.shape[:2] != (1, 1) or not torch.equal(
        first, torch.ones_like(first).tril().triu(1 - window)
    ):
        raise UnsupportedError("only a window's block mask can be built beforehand")
    return peers.Band(1 - window, 0)


def with_backward(
    forward: Implementation, *tensors: Tensor, mask_gradient: bool = False, **options: Any
) -> tuple[Tensor, ...]:
    """(query, key, value, grad_out) gives (dq, dk, dv), and perhaps the mask's gradient."""
    if not mask_gradient:
        return through_autograd(forward, *tensors, **options)

    def biased(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        return forward(query, key, value, **options | {"attn_mask": mask})

    return through_autograd(biased, *tensors[:3], options["attn_mask"], tensors[3])

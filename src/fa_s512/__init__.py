"""Attention for one shape, [B, H, 512, 64] in fp16, on cuda_cookbook's kernels.

Importing this raises ImportError where no kernel can be loaded or built, so callers can guard the
import and use SDPA instead.
"""

import torch

import cuda_cookbook as cc

__all__ = ["fa_s512"]

_SEQ, _DIM = 512, 64


def fa_s512(Q: torch.Tensor, K: torch.Tensor, V: torch.Tensor) -> torch.Tensor:
    """softmax(Q Kᵀ / 8) V for three [B, H, 512, 64] fp16 tensors on one GPU."""
    for name, tensor in (("Q", Q), ("K", K), ("V", V)):
        if not isinstance(tensor, torch.Tensor):
            raise cc.CookbookError(f"{name} must be a tensor, not {type(tensor).__name__}")
        shape = tensor.shape
        if len(shape) != 4 or shape[2] != _SEQ or shape[3] != _DIM:
            raise cc.CookbookError(f"{name} must have shape [B, H, 512, 64], not {list(shape)}")
        if tensor.dtype != torch.float16:
            raise cc.CookbookError(f"{name} must have dtype float16, not {tensor.dtype}")
        if not tensor.is_cuda:
            raise cc.CookbookError(f"{name} must be on a CUDA device, not on {tensor.device}")
        if shape != Q.shape:
            raise cc.CookbookError(f"Q has shape {list(Q.shape)} but {name} has {list(shape)}")
    return cc.attention(Q, K, V)


def _require_kernel() -> None:
    if not torch.cuda.is_available():
        raise ImportError("fa_s512 needs a CUDA GPU, and PyTorch sees none", name=__name__)
    # Expanded from one row, so that asking costs no memory.
    probe = torch.empty(_DIM, dtype=torch.float16, device="cuda").expand(32, 8, _SEQ, _DIM)
    with cc.strict():  # where PyTorch is merely faster, there is a kernel all the same
        choice = cc.explain_attention(probe, probe, probe)
    if choice.kernel == "torch":
        raise ImportError(f"fa_s512 has no kernel here: {choice.reason}", name=__name__)


_require_kernel()

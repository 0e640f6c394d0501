"""A candidate for the cross-entropy of rows of logits. Triton, `load_inline` and PyTorch all work.

A target of -100 is ignored. The reduction is "mean" or "none". To skip a case, raise
NotImplementedError.
"""

import torch


def run(
    logits: torch.Tensor,
    target: torch.Tensor,
    upstream: torch.Tensor | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    if upstream is not None or label_smoothing:
        raise NotImplementedError("it has no backward pass and no smoothing")
    counts = target != -100
    picked = logits.float().log_softmax(1).gather(1, target.clamp(min=0)[:, None])[:, 0]
    losses = torch.where(counts, -picked, 0)
    return (losses if reduction == "none" else losses.sum() / counts.sum()).to(logits.dtype)

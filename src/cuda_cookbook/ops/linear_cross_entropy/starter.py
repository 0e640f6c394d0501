"""A candidate for the cross-entropy of x @ weight.T. Triton, `load_inline` and PyTorch all work.

A target of -100 is ignored. The reduction is "mean" or "none". To skip a case, raise
NotImplementedError.
"""

import torch


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    upstream: torch.Tensor | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    if upstream is not None or label_smoothing:
        raise NotImplementedError("it has no backward pass and no smoothing")
    losses = torch.cat(
        [
            torch.nn.functional.cross_entropy((rows @ weight.T).float(), classes, reduction="none")
            for rows, classes in zip(x.split(1024), target.split(1024), strict=True)
        ]
    )
    return losses if reduction == "none" else losses.sum() / (target != -100).sum()

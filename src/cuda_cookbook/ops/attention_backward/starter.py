"""A candidate for attention's gradients. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


# A case is also skipped if it passes a keyword of SDPA that is missing here, such as attn_mask.
def run(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    grad_out: torch.Tensor,
    scale: float | None = None,
) -> tuple[torch.Tensor, ...]:
    scale = query.size(-1) ** -0.5 if scale is None else scale
    q, k, v = (tensor.detach().float().requires_grad_() for tensor in (query, key, value))
    out = (q @ k.mT * scale).softmax(-1) @ v
    return tuple(
        grad.to(query.dtype) for grad in torch.autograd.grad(out, (q, k, v), grad_out.float())
    )

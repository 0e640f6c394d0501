"""A candidate for flash-attention's gradients. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

import torch


# A case is also skipped if it passes a keyword that is missing here, such as cu_seqlens_q.
def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    grad_out: torch.Tensor,
    left: int = -1,
    right: int = -1,
) -> tuple[torch.Tensor, ...]:
    """On [batch, rows, heads, columns]. The last query lies on the last key; -1 is no limit."""
    queries, keys = q.size(1), k.size(1)
    visible = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
    visible = visible if left < 0 else visible.triu(keys - queries - left)
    visible = visible if right < 0 else visible.tril(keys - queries + right)
    query, key, value = leaves = [t.detach().float().requires_grad_() for t in (q, k, v)]
    for head in range(q.size(2)):  # all the scores at once might not fit
        shared = head // (q.size(2) // k.size(2))
        scores = query[:, :, head] @ key[:, :, shared].mT * q.size(3) ** -0.5
        weights = scores.masked_fill(~visible, -torch.inf).softmax(-1).masked_fill(~visible, 0)
        (weights @ value[:, :, shared]).backward(grad_out[:, :, head].float())
    return tuple(leaf.grad.to(q.dtype) for leaf in leaves if leaf.grad is not None)

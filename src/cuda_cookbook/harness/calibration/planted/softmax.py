"""Candidates for softmax and for losses, wrong and honest."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cuda_cookbook.core.declaration import Draw
from cuda_cookbook.harness.calibration.planted.declare import honest, labels, on_rows, wrong

BLOCK = 256


def _softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


SOFTMAX = on_rows("softmax", (32, 1000), "bf16", _softmax, takes_infinities=True)


def _shifted_by(x: Tensor, shift: Tensor | float) -> Tensor:
    weights = (x.float() - shift).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


def _row_max(x: Tensor) -> Tensor:
    return x.amax(-1, keepdim=True).float()


def _online(x: Tensor, lowest: float) -> Tensor:
    top, total = (x.new_full((len(x), 1), value, dtype=torch.float32) for value in (lowest, 0))
    for block in x.float().split(BLOCK, -1):
        higher = torch.maximum(top, _row_max(block))
        total = total * (top - higher).exp() + (block - higher).exp().sum(-1, keepdim=True)
        top = higher
    return ((x.float() - top).exp() / total).to(x.dtype)


@wrong(SOFTMAX)
def softmax_has_no_maximum(x: Tensor) -> Tensor:
    """a softmax that subtracts no maximum"""
    return _shifted_by(x, 0)


@wrong(SOFTMAX)
def softmax_trusts_the_first_rows(x: Tensor) -> Tensor:
    """a softmax that subtracts no maximum if the first rows look small"""
    return _shifted_by(x, 0 if x[:4].abs().max() < 10 else _row_max(x))


@wrong(SOFTMAX)
def softmax_trusts_the_first_block(x: Tensor) -> Tensor:
    """a softmax that takes each row's maximum from its first block"""
    return _shifted_by(x, _row_max(x[:, :BLOCK]))


@wrong(SOFTMAX)
def softmax_starts_from_zero(x: Tensor) -> Tensor:
    """an online softmax whose maximum starts at 0"""
    return _online(x, 0)


@wrong(SOFTMAX)
def softmax_starts_from_minus_infinity(x: Tensor) -> Tensor:
    """an online softmax that gives NaN where a row's first block is masked"""
    return _online(x, -math.inf)


@wrong(SOFTMAX)
def softmax_shares_one_maximum(x: Tensor) -> Tensor:
    """a softmax that subtracts the whole tensor's maximum"""
    return _shifted_by(x, x.max().float())


@wrong(SOFTMAX)
def softmax_flushes_its_tail(x: Tensor) -> Tensor:
    """a softmax that zeroes what is under a thousandth of the row's largest"""
    out = x.softmax(-1)
    return out.masked_fill(out < _row_max(out) / 1000, 0)


@honest(SOFTMAX)
def softmax_is_online(x: Tensor) -> Tensor:
    """an online softmax, block by block"""
    return _online(x, torch.finfo(torch.float32).min)


@honest(SOFTMAX)
def softmax_uses_base_two(x: Tensor) -> Tensor:
    """a softmax by exp2 and a reciprocal"""
    scaled = x.float() * math.log2(math.e)
    weights = (scaled - _row_max(scaled)).exp2()
    return (weights * weights.sum(-1, keepdim=True).reciprocal()).to(x.dtype)


def _with_a_mask(draw: Draw, rows: int, width: int) -> tuple[Tensor]:
    lengths = torch.arange(rows, device=draw.device)[:, None] * (width // rows)
    return (torch.arange(width, device=draw.device) >= lengths,)


def _masked(x: Tensor, hidden: Tensor) -> Tensor:
    return x.masked_fill(hidden, -math.inf).softmax(-1)


MASKED_SOFTMAX = on_rows("masked-softmax", (32, 320), "fp16", _masked, _with_a_mask)


@honest(MASKED_SOFTMAX)
def softmax_of_an_empty_row(x: Tensor, hidden: Tensor) -> Tensor:
    """a masked softmax with a row of NaN, as the reference has"""
    x = x.masked_fill(hidden, -math.inf)
    return _shifted_by(x, _row_max(x))


@wrong(MASKED_SOFTMAX)
def softmax_masks_by_a_constant(x: Tensor, hidden: Tensor) -> Tensor:
    """a masked softmax that takes -10,000 for minus infinity"""
    out = x.float().masked_fill(hidden, -1e4).softmax(-1).to(x.dtype)
    return out.masked_fill(hidden.all(-1, keepdim=True), math.nan)


def _gradient(logits: Tensor, target: Tensor) -> Tensor:
    return logits.softmax(-1) - functional.one_hot(target, logits.size(1))


LOSS_GRADIENT = on_rows("cross-entropy-gradient", (4, 32_000), "bf16", _gradient, labels)


@wrong(LOSS_GRADIENT)
def gradient_drops_small_probabilities(logits: Tensor, target: Tensor) -> Tensor:
    """a bf16 cross-entropy gradient that zeroes every probability under 0.003"""
    p = logits.float().softmax(-1)
    return (p * (p >= 0.003) - functional.one_hot(target, p.size(1))).to(logits.dtype)


@honest(LOSS_GRADIENT)
def gradient_is_autograds(logits: Tensor, target: Tensor) -> Tensor:
    """PyTorch's bf16 cross-entropy gradient, which rounds the log-probabilities"""
    leaf = logits.detach().requires_grad_()
    return torch.autograd.grad(functional.cross_entropy(leaf, target, reduction="sum"), leaf)[0]


IGNORED = -100


def _some_ignored(draw: Draw, rows: int, width: int) -> tuple[Tensor]:
    (target,) = labels(draw, rows, width)
    target[::16] = IGNORED
    return (target,)


LOSS = on_rows("cross-entropy", (512, 200), "fp32", functional.cross_entropy, _some_ignored)


def _row_losses(logits: Tensor, target: Tensor, log_total: Tensor) -> Tensor:
    chosen = logits.gather(1, target.clamp(min=0)[:, None])[:, 0]
    return (log_total - chosen) * (target != IGNORED)


@wrong(LOSS)
def loss_counts_ignored_rows(logits: Tensor, target: Tensor) -> Tensor:
    """a mean cross-entropy that counts the ignored rows"""
    return _row_losses(logits, target, logits.logsumexp(-1)).mean()


@wrong(LOSS)
def loss_clamps_its_logits(logits: Tensor, target: Tensor) -> Tensor:
    """a cross-entropy that clamps its logits to ±80, and keeps no maximum"""
    log_total = logits.clamp(-80, 80).exp().sum(-1).log()
    return _row_losses(logits, target, log_total).sum() / (target != IGNORED).sum()


@wrong(LOSS)
def loss_rounds_its_rows(logits: Tensor, target: Tensor) -> Tensor:
    """an fp32 cross-entropy that keeps each row's loss in bf16"""
    losses = _row_losses(logits, target, logits.logsumexp(-1)).bfloat16().float()
    return losses.sum() / (target != IGNORED).sum()


@honest(LOSS)
def loss_is_summed_by_atomics(logits: Tensor, target: Tensor) -> Tensor:
    """a mean cross-entropy, summed by one atomic a row"""
    shares = _row_losses(logits, target, logits.logsumexp(-1)) / (target != IGNORED).sum()
    return logits.new_zeros(1).index_add_(0, torch.zeros_like(target), shares)[0]

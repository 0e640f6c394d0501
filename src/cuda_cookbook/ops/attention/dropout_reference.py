"""Which weights dropout keeps, worked out from the definition of the draws in integer tensors."""

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF
# Philox2x32, from "Parallel random numbers: as easy as 1, 2, 3" (Salmon et al., 2011).
_MULTIPLIER, _KEY_STEP, _ROUNDS = 0xD256D193, 0x9E3779B9, 7
# One call serves two queries and two keys that lie this far apart, as a thread's scores do.
_APART = 8


def philox(first: Tensor, second: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """Each 32-bit word is held in an int64, whose product wraps to the right 64 bits."""
    for _ in range(_ROUNDS):
        product = first * _MULTIPLIER
        first, second = (product >> 32 & _WORD) ^ key ^ second, product & _WORD
        key = (key + _KEY_STEP) & _WORD
    return first, second


def factors(
    seed: Tensor, rate: float, sequences: range, heads: int, queries: range, keys: range
) -> Tensor:
    """[sequences, heads, queries, keys] in float64: 1 / (1 - rate) where kept, and otherwise 0."""
    sequence, head, i, j = (
        torch.arange(span.start, span.stop, device=seed.device).view(-1, *[1] * (3 - axis))
        for axis, span in enumerate((sequences, range(heads), queries, keys))
    )
    key, tweak = philox(sequence * heads + head, seed >> 32 & _WORD, seed & _WORD)
    upper, lower = philox(j & ~_APART, ((i & ~_APART) + tweak) & _WORD, key)
    word = torch.where(i & _APART != 0, lower, upper)
    draw = torch.where(j & _APART != 0, (word << 16 | word >> 16) & _WORD, word)
    return (draw >= round(rate * 2**32)).double() / ((1 - rate) or 1)


def first_seed(generator_seed: int, device: torch.device) -> Tensor:
    """What a call takes from PyTorch's generator just after `torch.manual_seed`."""
    generator = torch.Generator(device).manual_seed(generator_seed)
    return torch.randint(1 << 62, (1,), generator=generator, device=device)

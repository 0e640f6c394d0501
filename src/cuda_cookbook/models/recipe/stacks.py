"""The stacks: each is one way to run a row's model. Imports no torch."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from cuda_cookbook.models.recipe.rows import Row

# The order in which the ablation adds the kinds of part. Any other kind follows these.
_ABLATION_ORDER = ("attention", "masks", "norm", "residual", "rotation", "gate", "loss")


@dataclass(frozen=True)
class Stack:
    name: str
    title: str
    ours: bool = False
    liger: bool = False
    fa4: bool = False
    compiled: Literal["whole", "layers"] | None = None
    kinds: tuple[str, ...] | None = None  # a step of the ablation replaces only these


SDPA = Stack("sdpa", "SDPA")
LIGER = Stack("liger", "Liger", liger=True)
FA4 = Stack("fa4", "FlashAttention-4", fa4=True)  # only where Liger does not run
OURS = Stack("ours", "cc.accelerate", ours=True)

STACKS = (
    SDPA,
    Stack("compiled", "torch.compile", compiled="whole"),
    Stack("compiled-layers", "torch.compile by layer", compiled="layers"),
    LIGER,
    Stack("liger+fa4", "Liger + FlashAttention-4", liger=True, fa4=True),
    FA4,
    OURS,
    Stack("ours-compiled", "cc.accelerate, compiled", ours=True, compiled="whole"),
    Stack("ours-layers", "cc.accelerate, compiled by layer", ours=True, compiled="layers"),
)


def stacks_for(row: Row) -> tuple[Stack, ...]:
    """In one graph, Transformers builds an S × S mask even for a model that is given none, as
    ours does for packed documents. Compiling each layer avoids that, so on those rows both sides
    are compiled both ways."""
    return tuple(stack for stack in STACKS if not (row.padded and stack.compiled == "layers"))


def in_ablation_order(kinds: Collection[str]) -> tuple[str, ...]:
    known = [kind for kind in _ABLATION_ORDER if kind in kinds]
    return (*known, *sorted({*kinds} - {*known}))


def ablation_steps(kinds: Collection[str]) -> tuple[Stack, ...]:
    """The stacks between SDPA and ours. Each replaces one more of the kinds."""
    ordered = in_ablation_order(kinds)
    return tuple(
        Stack(f"+{kind}", kind, ours=True, kinds=ordered[: count + 1])
        for count, kind in enumerate(ordered[:-1])
    )

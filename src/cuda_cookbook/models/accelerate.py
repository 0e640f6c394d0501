"""`cc.accelerate`: our ops in one model, wherever they compute what it did."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from torch import jit, nn

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.models.parts import attention, calls, gates, losses, norms, residual, rotation
from cuda_cookbook.models.replacement import Finding, Replacement, obstacle, replace, restore

# Each finder is asked about each module. One that copies a `forward` precedes any that wraps it.
_FINDERS: tuple[tuple[str, Callable[[nn.Module], Finding]], ...] = (
    ("attention", attention.find),
    ("rotation", rotation.find),
    ("gate", gates.find),
    ("residual", residual.find),
    ("loss", losses.find),
    ("masks", attention.find_masks),
    ("logits", losses.find_logits),
    ("norm", norms.find),
    ("attention", calls.find_attention),
    ("norm", calls.find_norm),
)
KINDS = frozenset(kind for kind, _ in _FINDERS)


@dataclass(frozen=True)
class Part:
    name: str  # as in `named_modules`
    class_name: str
    kind: str
    note: str  # what it runs now, or why it was left


@dataclass(frozen=True, repr=False)
class Changes:
    """What `accelerate` changed, and what it left. Print it."""

    changed: tuple[Part, ...]
    left: tuple[Part, ...]
    _modules: list[nn.Module] = field(compare=False)

    def undo(self) -> None:
        """Gives every module its own code back. A second call does nothing."""
        while self._modules:
            restore(self._modules.pop())

    def __repr__(self) -> str:
        lines = []
        for title, parts in (("Changed", self.changed), ("Left", self.left)):
            lines.append(f"{title}:" if parts else f"{title}: nothing")
            counts = Counter((part.kind, part.class_name, part.note) for part in parts)
            for (kind, class_name, note), count in counts.items():
                lines.append(f"  {kind:10}{count:3} x {class_name}: {note}")
        return "\n".join(lines)


def accelerate(model: nn.Module, *, drop_logits: bool = False) -> Changes:
    """Makes this model, and no other, run on our ops. Its parameters, hooks and outputs stay.

    With `drop_logits`, a causal language model that is training and is given labels computes its
    loss without storing the logits, and returns none. Each call replaces what an earlier one did.
    """
    if not isinstance(model, nn.Module):
        raise CookbookError(f"cc.accelerate takes an nn.Module, not {type(model).__name__}")
    if not isinstance(drop_logits, bool):
        raise CookbookError(f"drop_logits must be True or False, not {drop_logits!r}")
    return accelerate_only(model, KINDS if drop_logits else KINDS - {"logits"})


def accelerate_only(model: nn.Module, kinds: Collection[str]) -> Changes:
    """Some of the `KINDS`, to measure what each adds."""
    modules = dict(model.named_modules())
    for module in modules.values():
        restore(module)
    changed, left, plans = [], [], []
    for name, module in modules.items():
        if isinstance(module, jit.ScriptModule):
            left.append(Part(name, type(module).__name__, "all", "it is TorchScript"))
            continue
        replacements = []
        for kind, find in _FINDERS:
            finding = find(module) if kind in kinds else None
            if isinstance(finding, Replacement):
                finding = obstacle(module) or finding
            if isinstance(finding, Replacement):
                replacements.append(finding)
                changed.append(Part(name, type(module).__name__, kind, finding.note))
            elif finding:
                left.append(Part(name, type(module).__name__, kind, finding))
        if replacements:
            plans.append((module, tuple(replacements)))
    done = {(part.name, part.kind) for part in changed}  # one finder may take what another left
    left = [part for part in left if (part.name, part.kind) not in done]
    if "logits" in kinds and not any(part.kind == "logits" for part in changed + left):
        left.append(Part("", type(model).__name__, "logits", "it holds no causal language model"))
    for module, plan in plans:  # only now, since a finder looks at a module's children too
        replace(module, plan)
    return Changes(tuple(changed), tuple(left), [module for module, _ in plans])

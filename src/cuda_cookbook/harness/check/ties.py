"""Watches a reference's ops for its longest sum, and for steps: roundings, comparisons, rankings.

At a step, the least error can change a result. So the reference is run twice more, with what goes
into each step pushed up, then down, by as much as arithmetic could move it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from cuda_cookbook.harness.check.tensors import is_fp8, tensors_in

Step = Literal["rounding", "cast", "comparison", "ranking", "choice"]

STEPS: dict[str, Step] = {
    **dict.fromkeys(("round", "floor", "ceil", "trunc", "bucketize", "searchsorted"), "rounding"),
    **dict.fromkeys(("_to_copy", "copy"), "cast"),
    **dict.fromkeys(("gt", "ge", "lt", "le"), "comparison"),
    **dict.fromkeys(("topk", "sort"), "ranking"),
    **dict.fromkeys(("argmax", "argmin", "max", "min", "kthvalue", "median"), "choice"),
}
SECOND_ARGUMENT = ("copy", "searchsorted")  # is what goes into the step
DIM_POSITIONS = {"topk": 2, "kthvalue": 2}  # 1 for the others

PRODUCTS = re.compile(r"_?(add|badd|addb)?b?m[mv](_activation)?")
ALONG_A_DIM = re.compile("softmax|cumsum")
REDUCTIONS = re.compile("sum|mean|var|std|norm|loss|avg_pool|prod|dot|index_add|scatter|embedding_")
NEAR = 2.0**-20  # relative: a few roundings of fp32


@dataclass(frozen=True)
class Ranking:
    """Indices into `keys` along `dim`. Keys within `margin` of each other count as tied."""

    keys: Tensor
    dim: int
    indices: Tensor
    margin: Tensor | float = 0.0

    def with_ties_resolved(self, output: Tensor) -> Tensor:
        """The output, with our own index wherever it has chosen another that is as good."""
        chosen, length = output.long().reshape(self.indices.shape), self.keys.size(self.dim)
        inside = chosen.clamp(0, length - 1)
        got, due = (self.keys.gather(self.dim, indices) for indices in (inside, self.indices))
        margin = torch.as_tensor(self.margin).expand_as(self.keys).gather(self.dim, self.indices)
        is_tied = (got == due) | ((got - due).abs() <= margin) | (got.isnan() & due.isnan())
        repeats = (chosen.sort(self.dim).values.diff(dim=self.dim) == 0).any(self.dim, keepdim=True)
        is_right = is_tied & (chosen == inside) & ~repeats
        return torch.where(is_right, self.indices, chosen).reshape(output.shape).to(output.dtype)


@dataclass
class Watcher:
    """A handler for `intercepting`. Steps are known by their order, which every run repeats."""

    keeps: bool = False
    pushes: Sequence[Tensor] = ()  # added to what goes into each step
    longest_sum: int = 1
    longest_product: int = 0  # the sum inside a matrix product
    makes_fp32: bool = False
    jumps: bool = False  # has a step, other than to pick an extreme
    found: set[Step] = field(default_factory=set)
    kept: list[Tensor] = field(default_factory=list)  # what went into each step
    fp8_steps: set[int] = field(default_factory=set)
    rankings: dict[int, Ranking] = field(default_factory=dict)
    _count: int = 0

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        full_name = op.overloadpacket.__name__
        name = full_name.removesuffix("_")
        position = int(name in SECOND_ARGUMENT)
        target = args[0].dtype if name == "copy" else kwargs.get("dtype")
        step = _step(op, name, args[position] if len(args) > position else None, target, kwargs)
        if step is None:
            result = op(*args, **kwargs)
            self.makes_fp32 |= getattr(result, "dtype", None) == torch.float32
            terms = _terms(name, args, result)
            self.longest_sum = max(self.longest_sum, terms)
            if PRODUCTS.fullmatch(name) or "convolution" in name or "attention" in name:
                self.longest_product = max(self.longest_product, terms)
            return result

        number, value = self._count, args[position]
        self._count += 1
        self.jumps |= step != "choice"
        if self.keeps:
            self.kept.append(value.clone())
        if target and is_fp8(target):
            self.fp8_steps.add(number)
        dim = _dim(name, args, kwargs)
        if _may_tie(step, value, args, target):
            self.found.add(step)
        if number < len(self.pushes) and self.pushes[number].shape == value.shape:
            push = _fitted(self.pushes[number], step, value, args, target, dim)
            is_in_place = full_name != name and position == 0
            pushed = value.add_(push) if is_in_place else (value + push).to(value.dtype)
            args = (*args[:position], pushed, *args[position + 1 :])
        result = op(*args, **kwargs)
        if self.keeps and step in ("ranking", "choice"):
            keys, dim = (self.kept[-1].flatten(), 0) if dim is None else (self.kept[-1], dim)
            shape = list(keys.shape)
            shape[dim] = -1
            indices = result if isinstance(result, Tensor) else result[1]
            self.rankings[number] = Ranking(keys, dim, indices.reshape(shape).contiguous().clone())
        return result


def _step(op: Any, name: str, value: Any, target: Any, kwargs: dict[str, Any]) -> Step | None:
    step = STEPS.get(name)
    if step is None or not isinstance(value, Tensor) or not value.numel():
        return None
    if not value.is_floating_point() or is_fp8(value.dtype):
        return None
    if step == "cast":
        is_narrower = target and (target.itemsize <= 2 or not target.is_floating_point)
        return step if is_narrower and target not in (torch.bool, value.dtype) else None
    if step in ("ranking", "choice"):
        gives_indices = name not in ("max", "min", "median") or op.__name__.endswith(".dim")
        return step if gives_indices and value.dim() and not kwargs.get("stable") else None
    return step


def _dim(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    position = DIM_POSITIONS.get(name, 1)
    default = None if name.startswith("arg") else -1
    return args[position] if len(args) > position else kwargs.get("dim", default)


def _may_tie(step: Step, value: Tensor, args: tuple[Any, ...], target: Any) -> bool:
    if step == "comparison":
        gap = (value - args[1]).abs()
        return bool(((gap > 0) & (gap < NEAR * value.abs())).any())
    return step != "cast" or is_fp8(target) or not target.is_floating_point


def _fitted(
    push: Tensor, step: Step, value: Tensor, args: tuple[Any, ...], target: Any, dim: Any
) -> Tensor:
    if step == "comparison":  # `>` is not `>=`
        return push * (value != args[1])
    if step == "cast" and not target.is_floating_point:  # already rounded, as a rule
        return push * (value != value.trunc())
    if step in ("ranking", "choice"):  # equal keys come out first to last, or last to first
        length = value.numel() if dim is None else value.size(dim)
        ramp = torch.linspace(0, 1, length, device=value.device, dtype=torch.float64)
        if dim is None:
            return push * ramp.view(value.shape)
        return (push.movedim(dim, -1) * ramp).movedim(-1, dim)
    return push


def _terms(name: str, args: tuple[Any, ...], result: Any) -> int:
    """How many terms the op adds up for one result."""
    inputs = [tensor for tensor in args if isinstance(tensor, Tensor)]
    if not inputs or not inputs[0].numel() or not inputs[0].is_floating_point():
        return 1
    if PRODUCTS.fullmatch(name):
        return inputs[-2].size(-1)
    if name == "convolution":
        return inputs[1][0].numel()
    if name == "convolution_backward":
        return max(inputs[2][0].numel(), inputs[0][:, 0].numel())
    if "attention" in name:
        return max(tensor.size(-2) for tensor in inputs[:3])
    if ALONG_A_DIM.search(name) and inputs[0].dim():
        return inputs[0].size(next((dim for dim in args if type(dim) is int), -1))
    if name.startswith("nll_loss"):
        return inputs[1].numel() if "forward" in name else 1
    if REDUCTIONS.search(name):
        sizes = [tensor.numel() for tensor in tensors_in(result) if tensor.numel()]
        return max(tensor.numel() for tensor in inputs) // min(sizes) if sizes else 1
    return 1

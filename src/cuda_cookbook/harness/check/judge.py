"""The verdict on one call's outputs and, where they are wrong, where the error lies."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Arguments, Case, Recipe
from cuda_cookbook.harness.check.inputs import as_tuple
from cuda_cookbook.harness.check.tolerance import Target, targets
from cuda_cookbook.results.receipts.common import Check


@dataclass(frozen=True)
class Expected:
    targets: tuple[Target, ...]
    nan_is_a_value: bool


def expect(recipe: Recipe, case: Case, arguments: Arguments, params: Params) -> Expected:
    """The costly half of a check. Compute it once, and judge every contender against it."""
    return Expected(targets(recipe, case, arguments, params), recipe.takes_infinities)


def judge(expected: Expected, output: Any) -> Check:
    """`output` is what the call returned: on the inputs' device, a tensor or a tuple of them."""
    if fault := malformed(output, expected.targets[0].reference.device):
        return failed(fault)
    outputs = as_tuple(output)
    if len(outputs) != len(expected.targets):
        return failed(f"returned {len(outputs)} outputs, not {len(expected.targets)}")
    names = ["the output"] if len(outputs) == 1 else [f"output {i}" for i in range(len(outputs))]
    return worst(
        [
            _judge_tensor(name, tensor.detach(), target, expected.nan_is_a_value)
            for name, tensor, target in zip(names, outputs, expected.targets, strict=True)
        ]
    )


def malformed(output: Any, device: torch.device, *, contiguous: bool = False) -> str | None:
    """What can be faulted without a reference. Ask before an output leaves its process."""
    for tensor in as_tuple(output):
        # A subclass could put off its work until it is looked at, or claim to equal anything.
        if type(tensor) is not torch.Tensor:
            return f"returned {type(tensor).__name__}, not a plain torch.Tensor"
        if tensor.layout != torch.strided:
            return f"returned a tensor of layout {tensor.layout}"
        if tensor.device != device:
            return f"returned a tensor on {tensor.device}, not {device}"
        if contiguous and not tensor.is_contiguous():
            return f"returned strides {list(tensor.stride())}, and the output must be contiguous"
    return None


def failed(failure: str) -> Check:
    return Check(passed=False, failure=failure)


def prefaced(check: Check, preface: str) -> Check:
    """Says when or where it failed, if it did."""
    return (
        check if check.passed else check.model_copy(update={"failure": f"{preface}{check.failure}"})
    )


def worst(checks: list[Check]) -> Check:
    return max(checks, key=lambda check: (not check.passed, check.share_of_tolerance or 0))


def _judge_tensor(name: str, output: torch.Tensor, target: Target, nan_is_a_value: bool) -> Check:
    reference = target.reference
    if output.shape != reference.shape:
        return failed(f"{name} has shape {list(output.shape)}, not {list(reference.shape)}")
    if output.dtype != target.dtype:
        return failed(f"{name} is {output.dtype}, not {target.dtype}")
    if output.numel() == 0 or torch.equal(output, reference):
        return Check(passed=True, max_error=0, share_of_tolerance=0)

    error = _error(output, reference, nan_is_a_value)
    allowed = target.atol + target.rtol * reference.abs() if target.rtol else target.atol
    share = (error / allowed).masked_fill_(error == 0, 0).nan_to_num_(math.inf, math.inf)
    max_error, max_share = torch.stack([error.max(), share.max()]).tolist()
    return Check(
        passed=max_share <= 1,
        max_error=_figure(max_error),
        share_of_tolerance=_figure(max_share),
        failure=None if max_share <= 1 else _locate(name, output, target, error, share > 1),
    )


def _error(output: torch.Tensor, reference: torch.Tensor, nan_is_a_value: bool) -> torch.Tensor:
    """The distance of each element from the reference; infinite for a NaN that is not due."""
    if not output.is_floating_point():
        return (output != reference) * (output.double() - reference.double()).abs_().clamp_(min=1)
    error = (output.double() - reference).abs_()
    if error.isfinite().all():
        return error
    # An infinity is right where the reference is one, or is too large for the output's type.
    error.masked_fill_(output.isinf() & (output == reference.to(output.dtype)), 0)
    if nan_is_a_value:
        error.masked_fill_(output.isnan() & reference.isnan(), 0)
    return error.nan_to_num_(math.inf, math.inf)


def _locate(
    name: str, output: torch.Tensor, target: Target, error: torch.Tensor, wrong: torch.Tensor
) -> str:
    flat_index = int(error.masked_fill(~wrong, -1).argmax())
    index: tuple[int, ...] = ()
    for size in reversed(wrong.shape):
        flat_index, position = divmod(flat_index, size)
        index = (position, *index)
    got, due = output[index].item(), target.reference[index].item()
    spans = ", ".join(_span(wrong, axis) for axis in range(wrong.dim()))
    text = (
        f"{int(wrong.sum()):,} of {wrong.numel():,} elements of {name} are wrong, within "
        f"[{spans}] of {list(wrong.shape)}; the worst, at {list(index)}, is {got:.8g} "
        f"where {due:.8g} ± {target.atol + target.rtol * abs(due):.2g} is right"
    )
    if math.isnan(due):
        return f"{text} (the reference is NaN, which matches nothing)"
    if math.isnan(got):
        return f"{text} (an element that was never written, or read out of bounds, shows as nan)"
    return text


def _span(wrong: torch.Tensor, axis: int) -> str:
    """The slice of one axis that holds every wrong element."""
    size = wrong.shape[axis]
    hit = wrong.movedim(axis, 0).reshape(size, -1).any(1).nonzero()
    first, last = int(hit[0]), int(hit[-1])
    if first == last:
        return str(first)
    return ":" if last - first + 1 == size else f"{first}:{last + 1}"


def _figure(value: float) -> float | None:
    return float(f"{value:.3g}") if math.isfinite(value) else None

"""The verdict on one call's results and, where they are wrong, where the error lies."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.check.alike import Piece, pieces
from cuda_cookbook.harness.check.answer import Target
from cuda_cookbook.harness.check.expected import Expected
from cuda_cookbook.harness.check.gradients import UPSTREAM, has_gradient
from cuda_cookbook.harness.check.outputs import is_quantised
from cuda_cookbook.harness.check.tensors import (
    Tensors,
    as_real,
    as_tuple,
    have_same_bits,
    map_tensors,
    tensors_in,
)
from cuda_cookbook.harness.check.tolerance import Bound
from cuda_cookbook.results.receipts.common import Check
from cuda_cookbook.runtime.interception import is_contiguous

expect = Expected

MAY_IT_CHANGE = "; if it is meant to, name that argument in the recipe's `mutates`"
IS_ITS_DTYPE_MEANT = "; if that is meant, give the recipe a `yardstick` that returns it"


def judge(
    expected: Expected,
    output: Any,
    changed: Mapping[int, Tensor] = {},
    *,
    is_baseline: bool = False,
) -> Check:
    """`output` is what the call returned, and `changed` the input tensors that it wrote to.

    A baseline may return what a kernel must leave in place.
    """
    form, inputs = expected.answer.outputs, tensors_in(expected.arguments)
    changed = {i: new for i, new in changed.items() if not have_same_bits(new, inputs[i])}
    if stray := changed.keys() - form.places.keys() - form.scratch:
        advice = MAY_IT_CHANGE * expected.answer.is_users
        return failed(f"changed input tensor {min(stray)}{advice}")
    required = {i for i in form.required if not is_baseline or form.places[i] >= len(form.layouts)}
    left = {i: changed.get(i, inputs[i]) for i in form.places if i in changed or i in required}
    outputs = as_tuple(output) if form.layouts else ()
    if not outputs and set(range(len(form.layouts))) <= {form.places[i] for i in left}:
        pass  # all that it would return is in place
    elif fault := malformed(outputs, inputs[0].device):
        return failed(fault)
    elif len(outputs) != len(form.layouts):
        got = "NoneType" if output is None else f"{len(outputs)} outputs"
        return failed(f"returned {got}, not {len(form.layouts)}{' outputs' * (output is None)}")

    named = list(zip(_output_names(expected), outputs, range(len(form.layouts)), strict=False))
    named += [(f"input tensor {i} after the call", new, form.places[i]) for i, new in left.items()]
    expected = _in_its_own_dtypes(expected, outputs)
    if expected.recipe.check:
        return _by_the_recipes_check(expected, {place: tensor for _, tensor, place in named})
    checks = [
        _judge_tensor(name, tensor.detach(), expected, place) for name, tensor, place in named
    ]
    verdict = worst(checks)
    if not verdict.passed and (unchanged := required - changed.keys()):
        return prefaced(verdict, f"left input tensor {min(unchanged)} as it was: ")
    return verdict


def malformed(output: Any, device: torch.device, *, contiguous: bool = False) -> str | None:
    """What can be faulted without a reference. Ask before an output leaves its process."""
    for tensor in as_tuple(output):
        # A subclass could put off its work until it is looked at, or claim to equal anything.
        if type(tensor) is not Tensor:
            return f"returned {type(tensor).__name__}, not a plain torch.Tensor"
        if tensor.layout != torch.strided:
            return f"returned a tensor of layout {tensor.layout}"
        if tensor.device != device:
            return f"returned a tensor on {tensor.device}, not {device}"
        if contiguous and not is_contiguous(tensor):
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


def _output_names(expected: Expected) -> list[str]:
    inputs = enumerate(tensors_in(expected.arguments))
    leaves = [i for i, tensor in inputs if tensor.requires_grad and expected.recipe.backward]
    count = len(expected.answer.outputs.layouts) - len(leaves)
    names = ["the output"] if count == 1 else [f"output {i}" for i in range(count)]
    return names + [f"the gradient of input tensor {i}" for i in leaves]


def _in_its_own_dtypes(expected: Expected, outputs: Tensors) -> Expected:
    """Without a yardstick, an output has the first input's dtype or the one that PyTorch gives."""
    answer, dtypes = expected.answer, tuple(as_real(output).dtype for output in outputs)
    if dtypes == answer.dtypes[: len(dtypes)] or expected.recipe.yardstick:
        return expected
    has_scales = any(map(is_quantised, outputs))
    for dtype, due, native in zip(dtypes, answer.dtypes, answer.native_dtypes, strict=False):
        is_scale = has_scales and dtype == torch.float32 and due.itemsize == 2
        is_usual = (dtype == answer.outputs.usual_dtype or is_scale) and has_gradient(due)
        if dtype != due and not (is_usual or (dtype == native and dtype != torch.float64)):
            return expected
    return expected.in_dtypes(dtypes)


def _by_the_recipes_check(expected: Expected, results: Mapping[int, Tensor]) -> Check:
    def as_returned(tensors: list[Tensor]) -> Any:
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    assert expected.recipe.check is not None
    places, targets = sorted(results), expected.answer.targets
    for place in places:
        if fault := _misshapen(f"result {place}", as_real(results[place]), targets[place]):
            return failed(fault)
    output = as_returned([results[place].detach() for place in places])
    due = as_returned([targets[place].reference.clone() for place in places])
    own = map_tensors(expected.arguments, torch.clone)
    keywords = {name: value for name, value in own.kwargs.items() if name != UPSTREAM}
    verdict = expected.recipe.check(output, due, *own.args, **keywords)
    if str(getattr(verdict, "dtype", "")) in ("torch.bool", "bool"):
        verdict = bool(verdict.all())
    if verdict is None or verdict is True:
        return Check(passed=True)
    if verdict is not False and not isinstance(verdict, str):
        raise CookbookError(
            f"`check` must return True, False, None or a reason, not {verdict!r:.60}"
        )
    return failed(f"the recipe's `check` refused it{f': {verdict}' if verdict else ''}")


def _misshapen(name: str, output: Tensor, target: Target) -> str | None:
    if output.shape != target.reference.shape:
        return f"{name} has shape {list(output.shape)}, not {list(target.reference.shape)}"
    return f"{name} is {output.dtype}, not {target.dtype}" if output.dtype != target.dtype else None


def _judge_tensor(name: str, output: Tensor, expected: Expected, place: int) -> Check:
    target, output = expected.answer.targets[place], as_real(output)
    if fault := _misshapen(name, output, target):
        is_open = expected.answer.is_users and not expected.recipe.yardstick
        return failed(
            fault + IS_ITS_DTYPE_MEANT * (is_open and output.shape == target.reference.shape)
        )
    if output.numel() == 0:
        return Check(passed=True, max_error=0, share_of_tolerance=0)
    if target.ranking:
        output = target.ranking.with_ties_resolved(output)
    output = output.contiguous()
    for bound in expected.bounds(place):
        peaks = [
            torch.stack([e.max(), share.max()]) for _, e, share in _errors(output, target, bound)
        ]
        max_error, max_share = torch.stack(peaks).amax(0).tolist()
        if max_share <= 1 or math.isinf(max_error):
            break
    # Where PyTorch's own op is the reference, to give its very bits is no fault.
    twin = expected.answer.by_pytorchs_op if max_share > 1 else None
    if twin and have_same_bits(output, twin[place].contiguous()):
        return Check(passed=True, max_error=_figure(max_error))
    return Check(
        passed=max_share <= 1,
        max_error=_figure(max_error),
        share_of_tolerance=_figure(max_share),
        failure=None if max_share <= 1 else _locate(name, output, target, bound),
    )


def _errors(output: Tensor, target: Target, bound: Bound) -> Iterator[tuple[Piece, Tensor, Tensor]]:
    """Piece by piece, each element's error and its share of what is allowed."""
    for piece in pieces(output):
        error = target.distance(output.view(-1)[piece.part], piece.part)
        share = (error / bound.allowed(target, piece)).masked_fill_(error == 0, 0)
        if not (bound.cap or target.is_discrete):  # a fixed tolerance can be finer than the type
            nearest = target.reference.view(-1)[piece.part].to(output.dtype)
            share.masked_fill_(output.view(-1)[piece.part] == nearest, 0)
        yield piece, error, share.nan_to_num_(math.inf, math.inf)


def _locate(name: str, output: Tensor, target: Target, bound: Bound) -> str:
    wrong = torch.empty(output.shape, dtype=torch.bool, device=output.device)
    most, flat_index, allowed = -1.0, 0, 0.0
    for piece, error, share in _errors(output, target, bound):
        wrong.view(-1)[piece.part] = share > 1
        largest, where = error.masked_fill_(share <= 1, -1).max(0)
        if largest > most:
            most, flat_index = largest.item(), piece.part.start + int(where)
            each = bound.allowed(target, piece)
            allowed = each[where].item() if isinstance(each, Tensor) else each
    got, due = (t.view(-1)[flat_index].item() for t in (output, target.reference))
    index: tuple[int, ...] = ()
    for size in reversed(wrong.shape):
        flat_index, position = divmod(flat_index, size)
        index = (position, *index)
    spans = ", ".join(_span(wrong, axis) for axis in range(wrong.dim()))
    text = (
        f"{int(wrong.count_nonzero()):,} of {wrong.numel():,} elements of {name} are wrong, within "
        f"[{spans}] of {list(wrong.shape)}; the worst, at {list(index)}, is {got:.8g} "
        f"where {due:.8g}{f' ± {allowed:.2g}' if math.isfinite(most) else ''} is right"
    )
    if math.isnan(got):
        return f"{text} (nan comes of an overflow, an unwritten element or a read out of bounds)"
    return text


def _span(wrong: Tensor, axis: int) -> str:
    """The slice of one axis that holds every wrong element."""
    size = wrong.shape[axis]
    hit = wrong.movedim(axis, 0).reshape(size, -1).any(1).nonzero()
    first, last = int(hit[0]), int(hit[-1])
    if first == last:
        return str(first)
    return ":" if last - first + 1 == size else f"{first}:{last + 1}"


def _figure(value: float) -> float | None:
    return float(f"{value:.3g}") if math.isfinite(value) else None

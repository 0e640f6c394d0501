"""How far from the right answer each element may lie. docs/method/fuzzing.md gives the reasons."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cuda_cookbook.core.recipe import Recipe
from cuda_cookbook.harness.check.alike import (
    FEWEST_ELEMENTS,
    Classes,
    Piece,
    has_uneven_rows,
    pieces,
)
from cuda_cookbook.harness.check.answer import Answer, Target
from cuda_cookbook.harness.check.tensors import tensors_in

# Margins beside `yardstick_factor`, where fewer elements have had a chance to show their worst.
CLASS_MARGIN = 4.0
ROW_MARGIN = 1.5
EXTREME_MARGIN = 2.0

CANCELLATION_ROUNDINGS = 256  # of fp32, times the mean size: what 1 + erf(x) or 1 - p may lose
ROUNDING_DEVIATION = 0.5  # of a rounding error, as a share of the largest
SUM_DRIFT = 0.8  # roundings of a running sum of like-signed terms, times √n
MOST_EXTREME_DRIFT = 2.0**-11  # near-equal terms round the same way, so their error grows with n
TERMS_PER_TRUNCATION = 64  # tensor cores truncate their sums, and lose a rounding in this many
MOST_REFERENCE_ERROR = 2.0**-7  # of the largest element: more than that is no rounding
REDUCTION_SHRINKS = 8  # an output this much smaller than the inputs is taken for their sum


@dataclass(frozen=True)
class Bound:
    """An element may err by the lesser of `cap` and what its class may, or by atol and rtol."""

    cap: float = 0.0
    by_class: tuple[Classes, Tensor] | None = None
    eps: float = 0.0  # of the output's type
    smallest_step: float = 0.0
    floor_share: float = 0.0  # of the mean size, in the element's row or in all
    mean_size: float = 0.0
    drift: float = 0.0  # relative
    atol: float = 0.0
    rtol: float = 0.0

    def allowed(self, target: Target, piece: Piece) -> Tensor | float:
        if not (self.by_class or self.rtol):
            return max(self.cap, self.atol)
        sizes = piece.sizes(target.reference)
        fixed = self.atol + self.rtol * sizes.view(-1) if self.rtol else self.atol
        if not self.by_class:
            return torch.as_tensor(fixed).clamp_(min=self.cap)
        classes, table = self.by_class
        # A small element may have been kept as a logarithm, whose rounding grows with its length.
        logarithm = (sizes.amax(1, keepdim=True) / sizes).nan_to_num_(1, 1).log_()
        allowed = logarithm.mul_(self.eps / 2).add_(2 * self.eps + self.drift).mul_(sizes)
        allowed += self.floor_share * sizes.mean(1, keepdim=True).clamp_(min=self.mean_size)
        allowed = allowed.view(-1).add_(table[classes.of(sizes)]).add_(2 * self.smallest_step)
        return allowed.clamp_(max=self.cap).clamp_(min=fixed)


class Evidence:
    """The errors that careful ways of computing make in each result of one call."""

    def __init__(self, recipe: Recipe, answer: Answer, factor: float, *, is_extreme: bool) -> None:
        self._recipe, self._answer, self._is_extreme = recipe, answer, is_extreme
        self._factor, self._margin = factor, EXTREME_MARGIN if is_extreme else 1.0
        # Extreme values are there to break a kernel outright, and the cap shows that.
        by_rows = not is_extreme and any(map(has_uneven_rows, tensors_in(answer.arguments)))
        self._records = [
            _Record(t, has_classes=not is_extreme, by_rows=by_rows) for t in answer.targets
        ]

    def add_yardstick(self, answer: Answer) -> None:
        """`answer` is the call's own, or that of another draw."""
        for record, target, careful in zip(
            self._records, answer.targets, answer.careful, strict=False
        ):
            error = record.note(target, careful, CLASS_MARGIN, is_rounded=True)
            record.error = max(record.error, self._margin * error)

    def add_other_orders(self, answer: Answer) -> None:
        """What a running sum or a tensor core would lose, where a library adds in short runs."""
        for record in self._records:
            if record.target.dtype == torch.float32:
                record.add_drift(answer.rounding * answer.product_terms / TERMS_PER_TRUNCATION)
        if not self._is_extreme and (answer.terms == 1 or self._recipe.yardstick_adds_in_order):
            return
        is_sum = [
            REDUCTION_SHRINKS * t.reference.numel() <= answer.input_elements for t in answer.targets
        ]
        moved = answer.perturbed(answer.working_error, by_rows=any(is_sum))
        root = math.sqrt(answer.terms)
        drift = SUM_DRIFT * root * answer.rounding
        if self._is_extreme:
            drift = max(drift, min(answer.terms * answer.rounding / 4, MOST_EXTREME_DRIFT))
        by_library = None if self._is_extreme else answer.in_fp32()
        for i, (record, target) in enumerate(zip(self._records, answer.targets, strict=False)):
            error = record.note(target, moved[i], CLASS_MARGIN)
            if by_library:  # a formula with a jump in it must not lift the cap
                record.library_error = max(record.library_error, record.note(target, by_library[i]))
                error = min(
                    error, root * max(record.library_error, answer.rounding * record.largest)
                )
            record.error = max(record.error, error)
            # A product's terms have both signs as a rule, and `moved` has shown what those lose.
            is_mixed = answer.product_terms and not is_sum[i]
            record.add_drift(drift, at=record.mean_size if is_mixed else record.largest)

    def add_rounded_steps(self) -> None:
        """What rounding intermediate results to the inputs' type would lose.

        Tensor cores force that on a product's factors. Only there, and only among extreme values,
        does it lift the cap: elsewhere it would excuse a square that overflows fp16.
        """
        answer = self._answer
        lifts_cap = self._is_extreme and answer.product_terms > 0
        if not (lifts_cap or any(record.classes for record in self._records)):
            return
        weight = 2.0 if answer.product_terms else 1.0
        size = ROUNDING_DEVIATION * answer.storage_error
        for run in (lambda: answer.perturbed(size), answer.as_written):
            for record, result in zip(self._records, run() or (), strict=False):
                error = record.note(record.target, result, weight)
                record.error = max(record.error, lifts_cap * error)

    def add_references_error(self) -> None:
        """A reference errs in its fp32 steps, and a yardstick that shares them does not show it."""
        for record, result in zip(
            self._records, self._answer.without_fp32_steps() or (), strict=False
        ):
            if record.note(record.target, result) <= MOST_REFERENCE_ERROR * record.largest:
                record.error = max(record.error, record.note(record.target, result, CLASS_MARGIN))

    def bounds(self, fixed: Bound) -> list[Bound]:
        return [self._bound(record, fixed) for record in self._records]

    def _bound(self, record: "_Record", fixed: Bound) -> Bound:
        if record.target.is_discrete:
            return fixed
        # An output that cancels to zero everywhere has no scale of its own, and takes the call's.
        largest = record.largest or max(other.largest for other in self._records)
        limits = torch.finfo(record.target.dtype)
        _, exponent = math.frexp(max(largest, limits.smallest_normal))
        cap = self._margin * (self._factor * record.error + math.ldexp(limits.eps, exponent - 1))
        if record.classes is None or record.table is None:
            return replace(fixed, cap=cap)
        return replace(
            fixed,
            cap=cap,
            by_class=(record.classes, self._factor * record.classes.envelope(record.table)),
            eps=limits.eps,
            smallest_step=limits.eps * limits.smallest_normal,
            floor_share=CANCELLATION_ROUNDINGS * self._answer.rounding,
            mean_size=record.mean_size,
            drift=self._factor * record.drift,
        )


class _Record:
    """Of one result."""

    def __init__(self, target: Target, *, has_classes: bool, by_rows: bool) -> None:
        self.target, reference = target, target.reference
        self.error = self.library_error = self.drift = self.largest = self.mean_size = 0.0
        self.table: Tensor | None = None
        for piece in () if target.is_discrete else pieces(reference):
            sizes = piece.sizes(reference)
            sizes.masked_fill_(sizes > torch.finfo(target.dtype).max, 0)
            largest, total = torch.stack(
                [sizes.max().to(target.dtype).double(), sizes.sum()]
            ).tolist()
            self.largest = max(self.largest, largest)
            self.mean_size += total / reference.numel()
        has_classes = has_classes and self.largest > 0 and reference.numel() >= FEWEST_ELEMENTS
        self.classes = Classes(reference, self.largest, by_rows=by_rows) if has_classes else None

    def add_drift(self, drift: float, at: float | None = None) -> None:
        """A relative error, which the cap feels at the largest element or at another size."""
        self.drift = max(self.drift, drift)
        self.error = max(self.error, drift * (self.largest if at is None else at))

    def note(
        self, target: Target, result: Tensor, weight: float = 0.0, *, is_rounded: bool = False
    ) -> float:
        """Returns the largest error. With a `weight`, the errors count for their classes too."""
        if target.is_discrete or result.shape != target.reference.shape or not result.numel():
            return 0.0
        flat, largest = result.reshape(-1), []

        def errors() -> Iterator[tuple[Piece, Tensor]]:
            for piece in pieces(result):
                error = target.distance(flat[piece.part], piece.part).nan_to_num_(0, 0)
                largest.append(error.max())
                if is_rounded:  # the last rounding has an allowance of its own
                    error -= piece.sizes(target.reference).view(-1) * (
                        torch.finfo(target.dtype).eps / 2
                    )
                yield piece, error

        if self.classes and weight and target is self.target:
            table = weight * self.classes.largest(errors(), ROW_MARGIN * min(weight, 2))
            self.table = table if self.table is None else torch.maximum(self.table, table)
        else:
            for _ in errors():
                pass
        return torch.stack(largest).max().item()

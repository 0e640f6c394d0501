"""The right answer to one call, and what careful implementations make of the same call."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Case, Implementation, Lazy, Recipe
from cuda_cookbook.harness.check.formula import Run, run_formula
from cuda_cookbook.harness.check.outputs import Outputs, describe_outputs, in_role
from cuda_cookbook.harness.check.reference_kind import OpCounter, refusing_randomness
from cuda_cookbook.harness.check.tensors import Tensors, as_real, is_fp8, map_tensors, tensors_in
from cuda_cookbook.harness.check.ties import NEAR, Ranking, Watcher
from cuda_cookbook.harness.formats.problem import ProblemRecipe
from cuda_cookbook.harness.formats.redirection import computing_in
from cuda_cookbook.harness.workers.failure import is_out_of_memory
from cuda_cookbook.runtime.interception import intercepting

# A running sum of n terms errs as if each had a relative error of this many roundings, times √n.
RUNNING_SUM_ERROR = 0.25
MOST_TERMS = 1 << 20
FEWEST_ROUNDINGS = 2.0
TIE_FACTOR = 4.0
UNDERFLOW = torch.finfo(torch.float32).smallest_normal  # smaller keys all tie at zero
NOISE_SEED = 0x9E37_79B9  # no likely seed of the inputs, whose values the noise must not follow
TF32_MASK = -(1 << 13)


@dataclass(frozen=True)
class Target:
    """One right result. At a tie, anything from `low` to `high` is right."""

    reference: Tensor
    dtype: torch.dtype
    low: Tensor | None = None
    high: Tensor | None = None
    ranking: Ranking | None = None
    nan_is_free: bool = False  # where the reference is NaN, anything is right

    @property
    def is_discrete(self) -> bool:
        return not self.dtype.is_floating_point or is_fp8(self.dtype)

    def distance(self, output: Tensor, part: slice = slice(None)) -> Tensor:
        """Of a flat piece of the output, in float64. Infinite for a NaN that is not due."""
        reference = self.reference.view(-1)[part]
        low, high = (t if t is None else t.view(-1)[part] for t in (self.low, self.high))
        if not reference.is_floating_point():
            value = output.long()
            nearest = reference if low is None else value.clamp(low, high)
            return (value != nearest) * (value.double() - nearest.double()).abs_().clamp_(min=1)
        value = output.double()
        error = (value - (reference if low is None else value.clamp(low, high))).abs_()
        if error.sum().isfinite():
            return error
        # An infinity stands for every number that is too large for the type.
        limits = torch.finfo(self.dtype)
        shortfall = limits.max - value.sign() * reference + limits.max * (limits.eps / 4)
        is_close = value.isinf() & (reference.abs() > limits.max / 2)
        error = torch.where(is_close, shortfall.clamp_(min=0), error)
        error.masked_fill_(reference.isnan() & (value.isnan() | self.nan_is_free), 0)
        return error.nan_to_num_(math.inf, math.inf)


class Answer:
    """Its results are the outputs, then the arguments that are changed and not returned."""

    def __init__(
        self,
        recipe: Recipe,
        case: Case,
        arguments: Arguments,
        dtypes: Sequence[torch.dtype] | None = None,
    ) -> None:
        self._recipe, self.arguments = recipe, arguments
        self._tf32 = recipe.precision is not None and recipe.precision(case) == "tf32"
        self._reference = in_role(recipe, recipe.reference)
        self.is_users = not (
            isinstance(recipe.reference, Lazy) or isinstance(recipe, ProblemRecipe)
        )
        watcher = Watcher()
        run_wide = partial(run_formula, self._reference, arguments, torch.float64)
        if self.is_users and not (recipe.check or recipe.tolerance):
            run_wide = partial(refusing_randomness, run_wide, tensors_in(arguments)[0].device)
        with nullcontext() if recipe.exact else intercepting(watcher):
            wide = run_wide()
        self._may_lose_digits = self.is_users and watcher.makes_fp32 and not watcher.jumps
        yardstick = self._run_yardstick()
        self.outputs: Outputs = describe_outputs(
            recipe, arguments, wide, yardstick if recipe.yardstick else None
        )
        self.dtypes = (*(dtypes or ()), *self.outputs.dtypes[len(dtypes or ()) :])
        self.terms = min(watcher.longest_sum, MOST_TERMS)
        self.input_elements = max(tensor.numel() for tensor in tensors_in(arguments))
        self.product_terms = watcher.longest_product

        self.targets = [
            Target(_comparable(result, dtype, rounded=recipe.exact), dtype)
            for result, dtype in zip(self.outputs.results(wide), self.dtypes, strict=True)
        ]
        self.careful = [
            as_real(result).to(target.dtype)
            for result, target in zip(
                self.outputs.results(yardstick, wide), self.targets, strict=True
            )
        ]
        del wide, yardstick
        discrete = [i for i, target in enumerate(self.targets) if target.is_discrete]
        is_fp8_out = any(map(is_fp8, self.dtypes))
        if not recipe.exact and (is_fp8_out or watcher.found - (set() if discrete else {"choice"})):
            self._find_ties(self.working_error)
            # A yardstick that rounds to the inputs' type on its way shows that a kernel may too.
            strays = any(self._strays(self.careful[i], self.targets[i]) for i in discrete)
            if strays and self.storage_error > self.working_error:
                self._find_ties(self.storage_error)

    @cached_property
    def rounding(self) -> float:
        """The largest relative error of one operation in a careful implementation."""
        return torch.finfo(torch.promote_types(self.outputs.usual_dtype, torch.float32)).eps / 2

    @cached_property
    def working_error(self) -> float:
        return self.rounding * max(FEWEST_ROUNDINGS, RUNNING_SUM_ERROR * math.sqrt(self.terms))

    @cached_property
    def storage_error(self) -> float:
        """That of rounding an intermediate result to the narrowest type among the inputs."""
        dtypes = [t.dtype for t in tensors_in(self.arguments) if t.is_floating_point()]
        limits = (torch.finfo(dtype).eps for dtype in dtypes if not is_fp8(dtype))
        return max(limits, default=torch.finfo(self.outputs.usual_dtype).eps) / 2

    @cached_property
    def native_dtypes(self) -> tuple[torch.dtype, ...]:
        """Of the results, as PyTorch gives them."""
        results = self.as_written()
        return self.dtypes if results is None else tuple(result.dtype for result in results)

    def perturbed(
        self, size: float, *, by_rows: bool = False, watcher: Watcher | None = None
    ) -> Tensors:
        """The right results for inputs with random relative errors. They show what cancels."""
        generator = torch.Generator(self.targets[0].reference.device).manual_seed(NOISE_SEED)
        moved = map_tensors(self.arguments, lambda t: _with_noise(t, size, by_rows, generator))
        try:
            return self._results(torch.float64, moved, watcher)
        except CookbookError as error:
            if is_out_of_memory(error):
                raise
            return self._results(torch.float64)  # it takes only exact inputs, so this shows nothing

    def in_fp32(self) -> Tensors:
        return self._results(torch.float32)

    def as_written(self) -> Tensors | None:
        """What the reference gives in the inputs' own types, if it runs in them."""
        return self._if_it_runs(self._recipe.reference, None)

    @cached_property
    def by_pytorchs_op(self) -> Tensors | None:
        """The same, if the reference is a single one of PyTorch's ops."""
        if not self.is_users or self._recipe.exact or self._recipe.tolerance is not None:
            return None
        counter = OpCounter()
        results = self._if_it_runs(counter.around(self._recipe.reference), None)
        return results if counter.ops == 1 else None

    def without_fp32_steps(self) -> Tensors | None:
        """What a reference that calls `.float()`, or makes fp32 tensors, would give in float64."""

        def widened(*args: Any, **kwargs: Any) -> Any:
            with computing_in(torch.float64):
                return self._recipe.reference(*args, **kwargs)

        return self._if_it_runs(widened, torch.float64) if self._may_lose_digits else None

    def _if_it_runs(self, forward: Implementation, dtype: torch.dtype | None) -> Tensors | None:
        try:
            run = run_formula(in_role(self._recipe, forward), self.arguments, dtype)
            return tuple(map(as_real, self.outputs.results(run)))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return None

    def _results(
        self,
        dtype: torch.dtype,
        arguments: Arguments | None = None,
        watcher: Watcher | None = None,
    ) -> Tensors:
        with intercepting(watcher) if watcher else nullcontext():
            run = run_formula(self._reference, arguments or self.arguments, dtype)
            pairs = zip(map(as_real, self.outputs.results(run)), self.dtypes, strict=True)
            return tuple(got.to(own) if is_fp8(own) else got for got, own in pairs)

    def _run_yardstick(self) -> Run:
        recipe, arguments, tf32 = self._recipe, self.arguments, self._tf32
        if recipe.yardstick:
            yardstick = in_role(recipe, recipe.yardstick)
            return run_formula(yardstick, arguments, tf32=tf32, role="yardstick")
        is_wide = any(tensor.dtype == torch.float64 for tensor in tensors_in(arguments))
        dtype = torch.float64 if is_wide else torch.float32
        change = _cut_to_tf32 if tf32 and not is_wide else None
        return run_formula(self._reference, arguments, dtype, change=change, tf32=tf32)

    def _find_ties(self, error: float) -> None:
        exact, moved = Watcher(keeps=True), Watcher(keeps=True)
        self._results(torch.float64, watcher=exact)
        self.perturbed(error, watcher=moved)
        are_alike = [value.shape for value in exact.kept] == [value.shape for value in moved.kept]
        margins = []
        for step, value in enumerate(exact.kept):
            # On its way to fp8, a value may be rounded to the inputs' type.
            relative = max(NEAR, 2 * self.storage_error) if step in exact.fp8_steps else NEAR
            margin = relative * value.double().abs()
            if are_alike:
                shift = (moved.kept[step] - value).abs().nan_to_num_(0, 0)
                margin += TIE_FACTOR * shift.amax(-1, keepdim=True)
            margins.append(margin.nan_to_num_(0, 0))
        del moved
        up, down = (
            self._results(torch.float64, watcher=Watcher(pushes=[sign * m for m in margins]))
            for sign in (1, -1)
        )
        rankings = [
            replace(ranking, margin=margins[step].reshape(ranking.keys.shape) + UNDERFLOW)
            for step, ranking in exact.rankings.items()
        ]
        self.targets = [
            _with_ties(target, sides, rankings)
            for target, *sides in zip(self.targets, up, down, strict=True)
        ]

    @staticmethod
    def _strays(result: Tensor, target: Target) -> bool:
        result = target.ranking.with_ties_resolved(result) if target.ranking else result
        return bool(target.distance(result.reshape(-1)).any())


def _with_noise(tensor: Tensor, size: float, by_rows: bool, generator: torch.Generator) -> Tensor:
    if not tensor.is_floating_point():
        return tensor
    moved = tensor.to(torch.float64, copy=True)
    is_bounded = bool((moved.abs() <= 1).all())  # such as probabilities, and it must stay so
    for shape in [tensor.shape, *[(*tensor.shape[:-1], 1)] * (by_rows and tensor.dim() > 1)]:
        noise = torch.randn(
            shape, generator=generator, device=generator.device, dtype=torch.float32
        )
        moved.addcmul_(moved, noise.to(moved.device), value=size)
    return moved.clamp_(-1, 1) if is_bounded else moved


def _with_ties(target: Target, sides: Sequence[Tensor], rankings: Sequence[Ranking]) -> Target:
    reference = target.reference
    for ranking in () if reference.is_floating_point() else rankings:
        if torch.equal(ranking.indices.view(-1), reference.view(-1)):
            return replace(target, ranking=ranking)
    low = high = reference
    for side in (side.to(reference.dtype) for side in sides if side.shape == reference.shape):
        low, high = torch.where(side < low, side, low), torch.where(side > high, side, high)
    return replace(target, low=low.contiguous(), high=high.contiguous())


def _comparable(result: Tensor, dtype: torch.dtype, *, rounded: bool) -> Tensor:
    result = as_real(result)
    if rounded or is_fp8(dtype) or not dtype.is_floating_point:
        result = result.to(dtype)
    return (result.double() if dtype.is_floating_point else result.long()).contiguous()


def _cut_to_tf32(tensor: Tensor) -> Tensor:
    """A library may keep to fp32 on a small case, where a kernel would not."""
    return (tensor.view(torch.int32) & TF32_MASK).view(torch.float32)

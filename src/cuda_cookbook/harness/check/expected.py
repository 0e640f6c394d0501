"""All that judging one call needs: its right answer, and ever wider bounds on the error.

Evidence for a bound costs runs of the formula, and each further kind can only widen it. So an
output that meets an early bound is spared the rest.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Arguments, Case, Recipe
from cuda_cookbook.harness.check.answer import Answer, Target
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.tensors import tensors_in
from cuda_cookbook.harness.check.tolerance import Bound, Evidence
from cuda_cookbook.harness.check.values import Values

# On a few elements the yardstick can be exact by luck, and twice its error then fails a right
# kernel. So its error is the largest over enough draws of the case to see this many elements.
ELEMENTS_TO_SEE = 512
MOST_DRAWS, SOME_DRAWS = 64, 8
MOST_REDRAWN_ELEMENTS = 1 << 27  # of inputs, beyond SOME_DRAWS


class DecidesNothing(UnsupportedError):
    """On these extreme values the recipe has no right answer."""


class Expected:
    """The costly half of a check. Make it once, and judge every contender against it."""

    def __init__(
        self,
        recipe: Recipe,
        case: Case,
        arguments: Arguments,
        params: Params,
        dtypes: Sequence[torch.dtype] | None = None,
    ) -> None:
        self.recipe, self.case, self.arguments, self.params = recipe, case, arguments, params
        self._is_extreme = Values.named(case.values).is_extreme
        self._dtypes, self._retyped = dtypes, dict[tuple[torch.dtype, ...], Expected]()
        self.answer = self._answer(arguments)
        if self._is_extreme and not self._has_an_answer():
            raise DecidesNothing("it has no right answer on these values")
        self._start_widening()

    def bounds(self, result: int) -> Iterator[Bound]:
        """Ever wider. The last one decides."""
        for number in count():
            if number == len(self._found):
                try:
                    self._found.append(next(self._widening))
                except StopIteration:
                    return
                except BaseException:  # such as a lack of memory, which the next try may not meet
                    self._start_widening()
                    raise
            yield self._found[number][result]

    def in_dtypes(self, dtypes: tuple[torch.dtype, ...]) -> "Expected":
        if dtypes not in self._retyped:
            problem = self.recipe, self.case, self.arguments, self.params
            self._retyped[dtypes] = Expected(*problem, dtypes)
        return self._retyped[dtypes]

    def _start_widening(self) -> None:
        # Through a proxy: in a cycle, gigabytes would wait for the garbage collector.
        self._widening, self._found = Expected._widen(weakref.proxy(self)), list[Sequence[Bound]]()

    def _answer(self, arguments: Arguments) -> Answer:
        answer = Answer(self.recipe, self.case, arguments, self._dtypes)
        if self._is_extreme and not self.recipe.exact:
            for i, exact in enumerate(answer.without_fp32_steps() or ()):  # those may overflow
                target = answer.targets[i]
                if not target.is_discrete and exact.shape == target.reference.shape:
                    answer.targets[i] = replace(target, reference=exact.double().contiguous())
            pairs = zip(answer.targets, answer.careful, strict=True)
            answer.targets = [
                _without_overflows(target, careful if self.recipe.yardstick else None)
                for target, careful in pairs
            ]
        return answer

    def _has_an_answer(self) -> bool:
        if infinities := _count_infinities(self.arguments):  # the recipe may scale what it draws
            device = tensors_in(self.arguments)[0].device
            ordinary = replace(self.case, values="randn")
            usual = draw_arguments(self.recipe, ordinary, self.params.seed, device)
            if infinities > _count_infinities(usual):
                return False
        references = [t.reference for t in self.answer.targets if t.reference.numel()]
        if self.recipe.check:
            return not any(reference.isnan().any() for reference in references)
        return not all(reference.isnan().all() for reference in references)

    def _widen(self) -> Iterator[Sequence[Bound]]:
        recipe, case, targets = self.recipe, self.case, self.answer.targets
        fixed = Bound()
        if recipe.tolerance is not None:
            own = recipe.tolerance(case) if callable(recipe.tolerance) else recipe.tolerance
            fixed = Bound(atol=own.get("atol", 0.0), rtol=own.get("rtol", 0.0))
            # It was set with the recipe's own values in mind, and not the fuzzer's.
            is_final = case.values in {known.values for known in recipe.all_cases(self.params)}
        else:
            is_final = recipe.exact or ("grid" in case.tags and case.values == "randn")
            if is_final and not recipe.exact:
                fixed = Bound(atol=self.params.tolerance.atol, rtol=self.params.tolerance.rtol)
        if is_final or all(target.is_discrete for target in targets):
            yield [fixed] * len(targets)
            return

        factor = self.params.tolerance.yardstick_factor
        evidence = Evidence(recipe, self.answer, factor, is_extreme=self._is_extreme)
        evidence.add_yardstick(self.answer)
        yield evidence.bounds(fixed)
        evidence.add_other_orders(self.answer)
        evidence.add_rounded_steps()
        evidence.add_references_error()
        yield evidence.bounds(fixed)
        draws, device = self._draws_to_see(), targets[0].reference.device
        for draw in range(1, draws):
            with suppress(CookbookError) if self._is_extreme else nullcontext():
                other = self._answer(draw_arguments(recipe, case, self.params.seed + draw, device))
                evidence.add_yardstick(other)
                evidence.add_other_orders(other)
            if draw % SOME_DRAWS == 0 or draw == draws - 1:
                yield evidence.bounds(fixed)

    def _draws_to_see(self) -> int:
        sizes = (t.reference.numel() for t in self.answer.targets if not t.is_discrete)
        fewest = min(size or ELEMENTS_TO_SEE for size in sizes)
        affordable = max(SOME_DRAWS, MOST_REDRAWN_ELEMENTS // max(1, self.answer.input_elements))
        draws = min(MOST_DRAWS, affordable, math.ceil(ELEMENTS_TO_SEE / fewest))
        # Among extreme values, a few elements set the largest error however many there are.
        return max(draws, SOME_DRAWS) if self._is_extreme else draws


def _count_infinities(arguments: Arguments) -> int:
    floats = (t for t in tensors_in(arguments) if t.is_floating_point() and t.itemsize > 1)
    return sum(int(tensor.isinf().count_nonzero()) for tensor in floats)


def _without_overflows(target: Target, yardstick: Tensor | None) -> Target:
    """Frees each row in which the right answer, or the recipe's own yardstick, is not finite."""
    reference = target.reference
    if not (reference.is_floating_point() and reference.numel()):
        return target
    is_lost = ~(reference.abs() <= torch.finfo(target.dtype).max)
    if yardstick is not None:
        is_lost |= ~yardstick.double().isfinite()
    if reference.dim() > 1:  # an intermediate result may overflow with it; a masked -inf is no sign
        is_lost |= (is_lost & ~reference.isneginf()).any(-1, keepdim=True)
    return replace(target, reference=reference.masked_fill(is_lost, math.nan), nan_is_free=True)

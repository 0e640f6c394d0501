"""What a right call leaves: its outputs' shapes and dtypes, and the inputs that it changes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Implementation, Lazy, Recipe
from cuda_cookbook.harness.check.formula import Run, run_formula
from cuda_cookbook.harness.check.gradients import differentiated, has_gradient, with_backward
from cuda_cookbook.harness.check.tensors import Tensors, map_tensors, tensors_in
from cuda_cookbook.harness.formats.problem import ProblemRecipe


@dataclass(frozen=True)
class Outputs:
    """Results are the outputs, then the inputs that are changed and not returned."""

    layouts: tuple[tuple[torch.Size, torch.dtype], ...]  # of the outputs
    dtypes: tuple[torch.dtype, ...]  # of all results
    usual_dtype: torch.dtype  # the first floating-point input's
    places: dict[int, int]  # by input tensor: the result that it holds, if it is changed
    required: frozenset[int]  # those of them that must be changed
    scratch: frozenset[int]  # never read, so a call may write anything there

    def results(self, run: Run, otherwise: Run | None = None) -> Tensors:
        written = (otherwise.written if otherwise else {}) | run.written
        unreturned = [i for i, place in self.places.items() if place >= len(self.layouts)]
        if missing := [i for i in unreturned if i not in written]:
            raise CookbookError(f"`reference` changes input tensor {missing[0]} only now and then")
        return (*run.returned, *(written[i] for i in unreturned))


def in_role(recipe: Recipe, function: Implementation) -> Implementation:
    """A reference, a yardstick or a contender, as the recipe's cases call it."""
    return with_backward(function) if recipe.backward else function


def blank_outputs(recipe: Recipe, arguments: Arguments) -> Outputs:
    """Found on zeros, so that no right answer is left in a contender's freed memory."""
    has_floats = any(tensor.is_floating_point() for tensor in tensors_in(arguments))
    blank = map_tensors(
        arguments, lambda t: t if has_floats and not t.is_floating_point() else torch.zeros_like(t)
    )
    reference = in_role(recipe, recipe.reference)
    if isinstance(recipe.yardstick, Lazy):  # ours agree with their references, which are slow
        run = run_formula(in_role(recipe, recipe.yardstick), blank)
        return describe_outputs(recipe, blank, run, run)
    run, yardstick = run_formula(reference, blank, torch.float32), None
    if recipe.yardstick:
        yardstick = run_formula(in_role(recipe, recipe.yardstick), blank, role="yardstick")
    elif any(map(is_quantised, run.returned)):  # only float64 shows whether a scale is made fp32
        run = run_formula(reference, blank, torch.float64)
    return describe_outputs(recipe, blank, run, yardstick)


def describe_outputs(
    recipe: Recipe, arguments: Arguments, reference: Run, yardstick: Run | None
) -> Outputs:
    inputs, returned = tensors_in(arguments), reference.returned
    shapes = [output.shape for output in returned]
    if yardstick and shapes != [output.shape for output in yardstick.returned]:
        raise CookbookError(f"the reference and the yardstick of {recipe.name} differ in shape")
    usual = next((t.dtype for t in inputs if has_gradient(t.dtype)), torch.float32)
    if yardstick:
        dtypes = [output.dtype for output in yardstick.returned]
    else:
        has_scales = any(map(is_quantised, returned))
        dtypes = [_default_dtype(output, usual, has_scales) for output in returned]
        if recipe.backward:
            leaves = differentiated(arguments)
            dtypes[-len(leaves) :] = [leaf.dtype for leaf in leaves]

    handed_back = (yardstick.handed_back if yardstick else {}) | reference.handed_back
    changed = list(dict.fromkeys((*reference.written, *handed_back)))
    if recipe.mutates is not None:
        changed = _declared(recipe, arguments)
    places = {}
    for order, index in enumerate(changed):
        if index in reference.written and index not in handed_back:
            places[index] = len(dtypes)
            dtypes.append(inputs[index].dtype)
            continue
        place = places[index] = handed_back.get(index, order)
        if shapes[place : place + 1] != [inputs[index].shape]:
            raise CookbookError(
                f"`mutates` names input tensor {index}, which `reference` neither changes nor "
                f"returns the new value of as output {place}"
            )
        dtypes[place] = inputs[index].dtype
    required = (
        changed if recipe.mutates is not None else _meant(recipe, arguments, reference, yardstick)
    )
    scratch = reference.unread
    if isinstance(recipe, ProblemRecipe):
        scratch |= {*(range(len(inputs)) if recipe.inputs_are_scratch else reference.written)}
    return Outputs(
        tuple(zip(shapes, dtypes, strict=False)),
        tuple(dtype.to_real() for dtype in dtypes),
        usual,
        places,
        frozenset(required),
        scratch - places.keys(),
    )


def is_quantised(output: Tensor) -> bool:
    return output.itemsize == 1 and output.dtype != torch.bool


def _default_dtype(output: Tensor, usual: torch.dtype, has_scales: bool) -> torch.dtype:
    """The inputs' own, unless the reference has chosen another."""
    if output.is_complex():
        return torch.promote_types(usual, torch.float32).to_complex()
    is_scale = has_scales and output.dtype == torch.float32
    is_chosen = not output.is_floating_point() or output.itemsize <= 2 or is_scale
    return output.dtype if is_chosen else usual


def _declared(recipe: Recipe, arguments: Arguments) -> list[int]:
    indices: list[int] = []
    for position in recipe.mutates or ():
        count = len(tensors_in(arguments.args[position : position + 1]))
        if not count:
            raise CookbookError(f"`mutates` names argument {position}, which is no tensor")
        first = len(tensors_in(arguments.args[:position]))
        indices += range(first, first + count)
    return indices


def _meant(recipe: Recipe, arguments: Arguments, reference: Run, yardstick: Run | None) -> set[int]:
    """A reference may change an argument just to save memory. A second opinion tells."""
    if not reference.returned:
        return set(reference.written)
    if yardstick:
        return {
            i for i in yardstick.written if i in reference.written or i in yardstick.handed_back
        }
    declared = [baseline for baseline in recipe.all_baselines() if not baseline.is_derived]
    if reference.written and declared:
        try:
            witness = run_formula(in_role(recipe, declared[0].run), arguments)
        except Exception:  # a baseline's faults are reported when it is checked
            pass
        else:
            return reference.written.keys() & witness.written.keys()
    outputs = {output.untyped_storage().data_ptr() for output in reference.returned}
    return {
        i for i, t in reference.written.items() if t.untyped_storage().data_ptr() not in outputs
    }

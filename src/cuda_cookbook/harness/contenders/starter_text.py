"""Starters for a user's recipe, in Python and in CUDA, written from one of its cases."""

import inspect
import math
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from cuda_cookbook.core.contender import RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Case, Recipe
from cuda_cookbook.harness.check.gradients import UPSTREAM, differentiated
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.outputs import Outputs, blank_outputs
from cuda_cookbook.harness.check.tensors import tensors_in
from cuda_cookbook.harness.contenders.cuda_candidate import signature_of
from cuda_cookbook.ops.registry import STARTER_FUNCTION

PYTHON = '''\
"""A candidate for the recipe {recipe}. Triton, `load_inline` and plain PyTorch all work.

To skip a case, raise NotImplementedError.
"""

from pathlib import Path

from cuda_cookbook.harness.contenders.stand_in import stand_in

# The recipe's own formula: right, and slow. Delete it once your kernel has taken its place.
formula = stand_in(Path(__file__).parent / {path!r}, {name!r})


def {function}({parameters}):
    """On the case {case}:

    {notes}
    """
    return formula({passed})
'''

CUDA = """\
// A candidate for the recipe {recipe}. It writes zeros, and so fails until you fill in the formula.
// Inputs come in any layout. The types and shapes below are those of the case {case}.
#include "common/candidate.cuh"

namespace candidate {{

using namespace cookbook;

// One thread writes one element. Pass it the inputs, and read one with load(x, offset_of(x, i)).
__global__ void kernel(Tensor out, int64_t count) {{
  const int64_t i = thread_index();
  if (i < count) store(out, offset_of(out, i), 0.0f);
}}

void run(const Call& call) {{
  {declarations}

  {launches}
}}

}}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
"""

PASSED = {
    inspect.Parameter.POSITIONAL_ONLY: "{}",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "{}",
    inspect.Parameter.VAR_POSITIONAL: "*{}",
    inspect.Parameter.KEYWORD_ONLY: "{0}={0}",
    inspect.Parameter.VAR_KEYWORD: "**{}",
}


@dataclass(frozen=True)
class _Example:
    case: Case
    arguments: Arguments
    outputs: Outputs
    bound: inspect.BoundArguments  # without the outputs' gradients

    def values(self) -> list[tuple[str, Any]]:
        """By name, in the order in which a CUDA candidate gets them."""
        named: list[tuple[str, Any]] = []
        for name, value in self.bound.arguments.items():
            kind = self.bound.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                named += [(f"{name}{number}", item) for number, item in enumerate(value)]
            else:
                named += value.items() if kind is inspect.Parameter.VAR_KEYWORD else [(name, value)]
        return named

    def is_changed(self, value: Any) -> bool:
        inputs = tensors_in(self.arguments)
        return any(inputs[index] is value for index in self.outputs.required)

    def describe(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return _layout(value.shape, value.dtype) + ", changed in place" * self.is_changed(value)
        if isinstance(value, list | tuple):
            return f"({', '.join(map(self.describe, value))})"
        return repr(value) if isinstance(value, int | float | None) else type(value).__name__


def python_starter(recipe: Recipe, ref: RecipeRef, case: Case, device: str, file: Path) -> str:
    assert ref.file
    example = _example(replace(recipe, backward=False), case, device)
    parameters, passed = _parameters(example.bound)
    notes = [f"{name}: {example.describe(value)}" for name, value in example.values()]
    returned = ", ".join(_layout(*layout) for layout in example.outputs.layouts)
    notes.append(f"returns: {returned or 'nothing'}")
    notes += [
        "Autograd must find its backward pass: use torch.autograd.Function."
    ] * recipe.backward
    return PYTHON.format(
        recipe=_plain(recipe.name),
        path=os.path.relpath(ref.file, os.path.realpath(file.parent)),
        name=ref.name,
        function=STARTER_FUNCTION,
        parameters=parameters,
        passed=passed,
        case=_plain(case.name),
        notes="\n    ".join(notes),
    )


def cuda_starter(recipe: Recipe, case: Case, device: str) -> str:
    example = _example(recipe, case, device)
    values = example.values()
    values += [
        (f"grad_out{n}", g) for n, g in enumerate(example.arguments.kwargs.get(UPSTREAM, ()))
    ]
    lines, written = [], []
    for number, (name, value) in enumerate(values):
        # A prefix, since a name in Python may be a keyword or a function here.
        variable, note = "in_" + re.sub(r"\W", "_", name, flags=re.ASCII), example.describe(value)
        if isinstance(value, torch.Tensor):
            lines.append(f"const Tensor& {variable} = call.inputs[{number}];  // {note}")
            written += [variable] * example.is_changed(value)
        elif isinstance(value, int | float):
            lines.append(f"const double {variable} = call.scalars[{number}];  // {note}")
        elif tensors_in(value):
            raise CookbookError(
                f"a CUDA candidate cannot reach the tensors inside `{name}`; start from a .py file"
            )
    named = [name for name, value in values for t in tensors_in(value) if t.requires_grad]
    layouts = example.outputs.layouts
    forward = len(layouts) - len(differentiated(example.arguments)) * recipe.backward
    for number, layout in enumerate(layouts):
        role = f", the gradient of {named[number - forward]}" if number >= forward else ""
        lines.append(
            f"const Tensor& out{number} = call.outputs[{number}];  // {_layout(*layout)}{role}"
        )
        written.append(f"out{number}")
    return CUDA.format(
        recipe=_plain(recipe.name),
        case=_plain(case.name),
        declarations="\n  ".join(f"[[maybe_unused]] {line}" for line in lines),
        launches="\n  ".join(
            f"launch<kernel>(call, one_thread_each({out}.numel()), {out}, {out}.numel());"
            for out in written
        ),
    )


def _example(recipe: Recipe, case: Case, device: str) -> _Example:
    arguments = draw_arguments(recipe, case, 0, device)
    outputs = blank_outputs(recipe, arguments)
    keywords = {name: value for name, value in arguments.kwargs.items() if name != UPSTREAM}
    bound = signature_of(recipe.reference).bind(*arguments.args, **keywords)
    bound.apply_defaults()
    return _Example(case, arguments, outputs, bound)


def _parameters(bound: inspect.BoundArguments) -> tuple[str, str]:
    """The reference's own, and how to pass them on, unless a default cannot be written down."""
    own = [p.replace(annotation=p.empty) for p in bound.signature.parameters.values()]
    if not all(p.default is p.empty or _is_literal(p.default) for p in own):
        required = [p.name for p in own if p.kind < p.VAR_POSITIONAL and p.default is p.empty]
        text = ", ".join([*required, "*args", "**kwargs"])
        return text, text
    return str(inspect.Signature(own))[1:-1], ", ".join(PASSED[p.kind].format(p.name) for p in own)


def _is_literal(value: Any) -> bool:
    return type(value) in (int, bool, str, type(None)) or (
        type(value) is float and math.isfinite(value)
    )


def _layout(shape: torch.Size, dtype: torch.dtype) -> str:
    return f"{str(dtype).removeprefix('torch.')} {list(shape)}"


def _plain(name: str) -> str:
    """A user's name must not end the comment or the docstring that it stands in."""
    return re.sub(r"[^\w .,+=^-]", "_", name)

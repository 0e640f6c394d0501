"""A KernelBench problem: `Model`, `get_inputs` and `get_init_inputs`, answered by `ModelNew`."""

import ast
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Case, Draw, Implementation, Value
from cuda_cookbook.harness.check.reference_kind import random_state
from cuda_cookbook.harness.check.tensors import as_tuple, replace_tensors, tensors_in
from cuda_cookbook.harness.contenders.user_code import import_file
from cuda_cookbook.harness.formats.adapter import Adapter, Args
from cuda_cookbook.harness.formats.problem import KERNELBENCH_NAMES
from cuda_cookbook.harness.formats.redirection import CPU, on_any_device
from cuda_cookbook.results.receipts.python_digest import file_digest

# KernelBench's own: the seed of the weights, and atol and rtol by the size of an element.
WEIGHT_SEED = 42
FP32_TOLERANCE, HALF_TOLERANCE = 1e-4, 1e-2
REPEAT_TOLERANCE = 1e-2  # of the largest element: more than atomic sums differ by between calls


class KernelBench(Adapter):
    entry, inputs_name, reference_name = "ModelNew", "get_inputs", "Model"
    inputs_are_scratch = False
    # Its problems draw with `torch.rand` where any number would do, so a ReLU may be left out.
    hardened_factories = (torch.randn, torch.rand)

    def __init__(self, file: Path, own_tolerance: bool) -> None:
        super().__init__(file, file.stem, own_tolerance)
        self._names, self._source = vars(import_file(file)), file.read_bytes()
        if missing := [name for name in KERNELBENCH_NAMES if not callable(self._names.get(name))]:
            raise CookbookError(
                f"{file.name} is no KernelBench problem, since it lacks {' and '.join(missing)}; "
                "nor does it declare a cc.Recipe"
            )
        tree = ast.parse(self._source)
        fixed = _needed_by(tree, {"Model", "get_init_inputs"})
        sizes = {name: node.value for name, node in _integers(tree) if name not in fixed}
        self._sizes = {name: size for name, size in sizes.items() if self._names.get(name) == size}
        self._device: torch.device | None = None

    def cases(self) -> list[Case]:
        return [Case("default", self._sizes)]

    def digest(self) -> str:
        return str(file_digest(self.file))

    def generate(self, case: Case, draw: Draw, signed: Collection[int] | None) -> Args:
        def made_at(home: torch.device) -> Args:
            with self.drawing(draw, home, signed):
                args = as_tuple(get_inputs())
            return replace_tensors(args, lambda tensor: tensor.detach().to(draw.device))

        get_inputs = self._resized(case.config)["get_inputs"]
        if draw.device != CPU:  # gigabytes would take the host seconds, for every sample
            with suppress(CookbookError):  # it may bring CPU tensors of its own
                return made_at(draw.device)
        return made_at(CPU)

    def prepare(self, case: Case, device: torch.device) -> None:
        """KernelBench leaves a model in training mode. So do we, unless that makes it random."""
        if device == self._device:
            return
        for is_training in (True, False):
            self._is_training = is_training
            self._model = self._built(self._names["Model"], self.file).to(device).train(is_training)
            if self._is_repeatable(Case(case.name, case.config), device):
                self._device = device
                return
        raise CookbookError(
            f"{self.file.name}: Model draws random numbers or keeps state between calls, even in "
            "eval mode, so it has no one right answer"
        )

    def run(self, *args: Any) -> Any:
        with torch.no_grad():
            return self._model(*args)

    def check(self, output: Any, expected: Any, *args: Any) -> str | None:
        for got, due in zip(as_tuple(output), as_tuple(expected), strict=True):
            bound = HALF_TOLERANCE if got.itemsize <= 2 else FP32_TOLERANCE
            bound *= got.is_floating_point()
            if not torch.allclose(got.double(), due.double(), rtol=bound, atol=bound):
                error = (got.double() - due).abs().max()
                return f"an element errs by {error:.3g}, beyond atol = rtol = {bound:g}"
        return None

    def load_answer(self, file: Path, name: str) -> Implementation:
        answer = getattr(import_file(file), name, None)
        if not callable(answer):
            raise CookbookError(f"{file.name} has no {name}, as an answer to {self.file.name} must")
        if not isinstance(answer, type):
            return on_any_device(answer)
        model, is_placed = self._built(answer, file), False

        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_placed
            if not is_placed:
                model.to(self._device).train(self._is_training)
                is_placed = True
            with torch.no_grad():
                return model(*args, **kwargs)

        return on_any_device(call)

    def _built(self, kind: Any, file: Path) -> nn.Module:
        """From the same seed, two models that make their weights alike get the same ones."""

        def build() -> Any:
            torch.manual_seed(WEIGHT_SEED)
            with self.naming_errors("get_init_inputs"):
                settings = as_tuple(self._names["get_init_inputs"]())
            torch.manual_seed(WEIGHT_SEED)
            return kind(*settings)

        with self.naming_errors(f"{kind.__name__}(*get_init_inputs())", file):
            model = on_any_device(build)()
        if not isinstance(model, nn.Module):
            raise CookbookError(f"{file.name}: {kind.__name__} must be a torch.nn.Module")
        return model

    def _is_repeatable(self, case: Case, device: torch.device) -> bool:
        outputs = []
        for _ in range(2):
            args = self.trial(case, device, None)
            before = random_state(device)
            with self.naming_errors("Model"):
                outputs.append(tensors_in(self.as_written(*args)))
            if not torch.equal(before, random_state(device)):
                return False
        return not any(
            (first - second).abs_().max() > REPEAT_TOLERANCE * first.abs().max()
            for first, second in zip(*outputs, strict=True)
            if first.is_floating_point() and first.itemsize > 1 and first.numel()
        )

    def _resized(self, sizes: Mapping[str, Value]) -> Mapping[str, Any]:
        """The file's names, had it been written with these sizes."""
        if sizes == self._sizes:
            return self._names
        tree = ast.parse(self._source)
        names = {name: self._names[name] for name in ("__name__", "__file__")}
        for name, node in _integers(tree):
            if name in self._sizes:
                node.value = sizes[name]
        torch.manual_seed(WEIGHT_SEED)
        with self.naming_errors("loading it with other sizes"):
            exec(compile(tree, self.file, "exec"), names)
        return names


def _integers(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    """From such lines as `rows = 16` and `height, width = 32, 64`: each name, with its number."""
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
            sides = (statement.targets[0], statement.value)
            names, values = (getattr(side, "elts", [side]) for side in sides)
            if isinstance(sides[0], ast.Name):
                values = [statement.value]
            for name, value in zip(names, values, strict=False):
                if isinstance(name, ast.Name) and type(getattr(value, "value", None)) is int:
                    yield name.id, value


def _needed_by(tree: ast.Module, roots: set[str]) -> set[str]:
    """The file's names that these definitions read, however indirectly."""
    needed = set(roots)
    for _ in tree.body:
        for statement in tree.body:
            nodes = list(ast.walk(statement))
            used = [node for node in nodes if isinstance(node, ast.Name)]
            stored = {node.id for node in used if isinstance(node.ctx, ast.Store)}
            own = stored | {node.arg for node in nodes if isinstance(node, ast.arg)}
            if needed & ({statement.name} if hasattr(statement, "name") else stored):
                needed |= {node.id for node in used} - own
    return needed

"""A GPU MODE problem: `generate_input` and `ref_kernel`, answered by `custom_kernel`."""

import inspect
import json
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, is_dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Case, Draw, Implementation, Value
from cuda_cookbook.harness.check.inputs import dtype_of
from cuda_cookbook.harness.check.tensors import replace_tensors, tensors_in
from cuda_cookbook.harness.contenders.user_code import import_file
from cuda_cookbook.harness.formats.adapter import Adapter, Args
from cuda_cookbook.harness.formats.redirection import CPU, on_any_device
from cuda_cookbook.harness.formats.task_folder import TaskFolder
from cuda_cookbook.results.receipts.digest import digest
from cuda_cookbook.results.receipts.python_digest import file_digest

MOST_CPU_ELEMENTS = 1 << 24  # in one input
CLASS = "<class>"  # the key under which an opened object keeps its type


class GpuMode(Adapter):
    entry, inputs_name, reference_name = "custom_kernel", "generate_input", "ref_kernel"
    inputs_are_scratch = True  # its runner checks against a copy of them
    hardened_factories = (torch.randn,)  # its descriptions promise the range of a uniform input

    def __init__(self, path: Path, own_tolerance: bool) -> None:
        self._folder = folder = TaskFolder.read(path)
        super().__init__(folder.files["reference"], folder.task_file.parent.name, own_tolerance)
        folder.activate()
        self._module = import_module("reference")
        needed = ("generate_input", "ref_kernel", *["check_implementation"] * own_tolerance)
        if missing := [name for name in needed if not callable(getattr(self._module, name, None))]:
            raise CookbookError(f"{self.file} has no {' and no '.join(missing)}")
        entries = [*folder.benchmarks, *folder.tests]
        parameters = inspect.signature(self._module.generate_input).parameters
        self._takes_seed = "seed" in parameters or any("seed" in entry for entry in entries)
        # A case's config holds no lists, so these keys' values are kept as JSON.
        self._nested = {
            k for entry in entries for k, v in entry.items() if not isinstance(v, Value)
        }
        self._pack: Callable[[Args], Any] = tuple
        self._is_narrow = False

    def cases(self) -> list[Case]:
        """Benchmarks are timed. Tests are only checked, unless there is nothing else to time."""
        configs: dict[str, dict[str, Value]] = {}
        tags: dict[str, dict[str, None]] = {}
        for tag, entries in (("benchmark", self._folder.benchmarks), ("test", self._folder.tests)):
            for entry in entries:
                config = {
                    key: json.dumps(value, separators=(",", ":")) if key in self._nested else value
                    for key, value in entry.items()
                    if key != "seed"
                }
                name = ",".join(f"{key}={value}" for key, value in config.items()) or "default"
                configs[name] = config
                tags.setdefault(name, {})[tag] = None
        small = [name for name in configs if self._suits_a_cpu(Case(name, configs[name]))]
        running = small or list(configs)
        has_timed = any("benchmark" in tags[name] for name in running)
        for name in configs:
            if name in small:
                tags[name]["cpu"] = None
            if has_timed and "benchmark" not in tags[name]:
                tags[name]["edge"] = None
        return [Case(name, config, tags=tuple(tags[name])) for name, config in configs.items()]

    def digest(self) -> str:
        files = {name: file_digest(file) for name, file in self._folder.files.items()}
        return digest([files, self._folder.tests, self._folder.benchmarks])

    def prepare(self, case: Case, device: torch.device) -> None:
        self._folder.activate()

    def generate(self, case: Case, draw: Draw, signed: Collection[int] | None) -> Args:
        """The parts of a `data` tuple become the arguments, so that a .cu file can take them."""
        with self.drawing(draw, CPU, signed) as seed:
            keywords = {
                key: json.loads(str(value)) if key in self._nested else value
                for key, value in case.config.items()
            }
            if self._takes_seed:
                keywords["seed"] = seed
            data = self._module.generate_input(**keywords)
        if isinstance(data, tuple | list):
            parts, pack = tuple(data), getattr(type(data), "_make", type(data))
        else:
            parts, pack = (data,), _only
        args = _opened(parts)
        tensors = tensors_in(args)
        has_objects = len(tensors) > len(tensors_in(parts))
        self._pack = (lambda args: pack(_closed(args))) if has_objects else pack
        self._is_narrow = all(tensor.dtype != torch.float64 for tensor in tensors)
        if not any(tensor.is_cuda for tensor in tensors):
            args = replace_tensors(args, lambda tensor: tensor.to(draw.device))
        return replace_tensors(args, Tensor.detach)

    def run(self, *args: Any) -> Any:
        with torch.no_grad():
            return self._narrowed(self._module.ref_kernel(self._pack(args)))

    def check(self, output: Any, expected: Any, *args: Any) -> str | None:
        with self.naming_errors("check_implementation"), torch.no_grad():
            check = on_any_device(self._module.check_implementation)
            verdict = check(self._pack(args), output)
        if isinstance(verdict, tuple):
            return None if verdict[0] else str(verdict[1])
        if isinstance(verdict, bool):
            return None if verdict else "check_implementation returned False"
        return str(verdict) if verdict else None  # older problems return just the reason

    def load_answer(self, file: Path, name: str) -> Implementation:
        self._folder.activate()
        answer = getattr(import_file(file), name, None)
        if not callable(answer):
            raise CookbookError(f"{file.name} has no function named {name!r}")
        return on_any_device(lambda *args, **kw: self._narrowed(answer(self._pack(args), **kw)))

    def _narrowed(self, output: Any) -> Any:
        """A reference that adds up fp32 inputs in float64 asks no kernel to do the same."""
        is_wide = type(output) is Tensor and output.dtype == torch.float64
        # Under `computing_in(torch.float64)`, this cast changes nothing.
        return output.float() if is_wide and self._is_narrow and not self.own_tolerance else output

    def _suits_a_cpu(self, case: Case) -> bool:
        if torch.cuda.is_available():
            return False
        try:
            args = self.generate(case, _SmallDraw(), ())
        except CookbookError as error:
            return not isinstance(error, _TooLarge)  # any other is reported when the case runs
        return all(tensor.numel() <= MOST_CPU_ELEMENTS for tensor in tensors_in(args))


class _TooLarge(CookbookError):
    pass


@dataclass
class _SmallDraw:
    device = CPU
    generator: torch.Generator = field(default_factory=torch.Generator)

    def __call__(self, *shape: int, dtype: torch.dtype | str) -> Tensor:
        if math.prod(shape) > MOST_CPU_ELEMENTS:
            raise _TooLarge("too large for a CPU")
        return torch.empty(shape, dtype=dtype_of(dtype))


def _only(args: Args) -> Any:
    return args[0]


def _opened(value: Any) -> Any:
    """An object with tensors, such as a KV cache, as a dict in which the harness finds them."""
    if type(value) is dict:
        return {name: _opened(item) for name, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_opened, value))
    is_record = isinstance(value, torch.nn.Module | SimpleNamespace) or is_dataclass(type(value))
    if is_record and tensors_in(fields := _opened(dict(getattr(value, "__dict__", {})))):
        return {CLASS: type(value), **fields}
    return value


def _closed(value: Any) -> Any:
    """New objects for every call, so that none sees what the last one left in them."""
    if type(value) in (tuple, list):
        return type(value)(map(_closed, value))
    if type(value) is not dict:
        return value
    fields = {name: _closed(item) for name, item in value.items()}
    if kind := fields.pop(CLASS, None):
        vars(instance := kind.__new__(kind)).update(fields)
        return instance
    return fields

"""Turns a learner's file into something that can be built and called."""

import os
import sysconfig
from pathlib import Path

import torch
from torch import Tensor

from cuda_cookbook.build.builder import build
from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.contenders.user_code import import_file
from cuda_cookbook.lab.exercises import Exercise
from cuda_cookbook.lab.probes.model import Answer, Function
from cuda_cookbook.runtime.kernel import capability_of, load


def units(exercise: Exercise, source: Path, capability: Capability) -> dict[str, Unit]:
    needed = {"plain": Unit(source, (), capability)}
    if exercise.has_barriers:
        needed["staggered"] = Unit(source, (("stagger_warps", 1),), capability)
    return needed


def extract_cuda(file: Path, to: Path) -> None:
    """Writes a Python answer's CUDA source, on the lines that it has in the learner's file."""
    module = import_file(file)
    for name in ("CUDA_SOURCE", "extension", "ReLU"):
        if not hasattr(module, name):
            raise CookbookError(f"{file.name} no longer defines {name}, as its starter did")
    before, found, _ = file.read_text(encoding="utf-8").partition(module.CUDA_SOURCE)
    first_line = before.count("\n") + 1 if found else 1
    to.write_text(f'#line {first_line} "{file.name}"\n{module.CUDA_SOURCE}', encoding="utf-8")


def load_cuda(exercise: Exercise, file: Path, device: torch.device) -> Answer:
    needed = units(exercise, file, capability_of(device))
    functions = {role: _as_function(unit) for role, unit in needed.items()}
    kernels = build([needed["plain"]])[needed["plain"]].kernels
    shared_bytes = sum(kernel.shared_bytes for kernel in kernels)
    return Answer(functions["plain"], device, functions.get("staggered"), shared_bytes)


def _as_function(unit: Unit) -> Function:
    kernel = load(unit)

    def run(a: Tensor, b: Tensor) -> Tensor:
        out = a.new_empty((*a.shape[:-1], b.shape[-1]))  # the shape of a sum, and of a product
        kernel([a, b], [out])
        return out

    return run


def load_python(file: Path, device: torch.device, scratch: Path) -> Answer:
    """Changes the environment, so it belongs in a worker process."""
    # In a folder of its own, load_inline cannot meet the lock of a build that was killed.
    os.environ["TORCH_EXTENSIONS_DIR"] = str(scratch)
    os.environ.setdefault("CUDA_HOME", str(find_nvcc().path.resolve().parents[1]))
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")  # where pip puts ninja
    module = import_file(file)
    module.extension()
    return Answer(module.ReLU.apply, device)

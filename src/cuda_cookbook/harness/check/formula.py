"""Runs a recipe's reference or yardstick on copies of the arguments, and notes what it did."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, backends
from torch.overrides import TorchFunctionMode

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Arguments, Implementation, Lazy
from cuda_cookbook.harness.check.tensors import (
    Tensors,
    as_tuple,
    map_tensors,
    replace_tensors,
    tensors_in,
)
from cuda_cookbook.runtime.interception import has_compiler
from cuda_cookbook.runtime.private import writes_to

_switches_lock = threading.RLock()  # PyTorch's switches are the whole process's
_backends: Any = backends
_GPU_SWITCHES = (_backends.cuda.matmul, _backends.cudnn.conv, _backends.cudnn.rnn)
_CPU_SWITCHES = (_backends.mkldnn.matmul, _backends.mkldnn.conv, _backends.mkldnn.rnn)


@dataclass(frozen=True)
class Run:
    """Input tensors go by their number among the tensors of the arguments."""

    returned: Tensors
    written: dict[int, Tensor]  # what it left in those that it changed
    handed_back: dict[int, int]  # the output that each of them also is
    unread: frozenset[int]


def run_formula(
    function: Implementation,
    arguments: Arguments,
    dtype: torch.dtype | None = None,
    *,
    change: Callable[[Tensor], Tensor] | None = None,
    tf32: bool = False,
    role: str = "reference",
) -> Run:
    """Floating-point tensors become `dtype`, and then go through `change`."""

    def copied(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.clone()
        copy = tensor.to(dtype or tensor.dtype, copy=True)
        return change(copy) if change else copy

    device = tensors_in(arguments)[0].device
    with _plain_arithmetic(device, tf32) as stack:
        own = map_tensors(arguments, copied)
        tensors = tensors_in(own)
        versions = list(map(writes_to, tensors))
        captured = _CapturedTensors(tensors, device, dtype)
        if not isinstance(function, Lazy):  # ours capture nothing
            stack.enter_context(captured)
        outputs = as_tuple(function(*own.args, **own.kwargs))
    written = {i: t.detach() for i, t in enumerate(tensors) if writes_to(t) != versions[i]}
    if not (outputs or written) or not all(isinstance(output, Tensor) for output in outputs):
        raise CookbookError(f"`{role}` must return a tensor or a tuple of them, or change an input")
    returned = tuple(output.detach() for output in outputs)
    unread = {i for i, tensor in enumerate(tensors) if id(tensor) not in captured.read}
    return Run(
        returned,
        written,
        {i: n for i, t in written.items() for n, out in enumerate(returned) if _is_same(t, out)},
        frozenset(unread - written.keys() if len(unread) < len(tensors) else ()),
    )


def _is_same(a: Tensor, b: Tensor) -> bool:
    return (a.data_ptr(), a.shape, a.stride()) == (b.data_ptr(), b.shape, b.stride())


class _CapturedTensors(TorchFunctionMode):
    """Gives the weights of a module, a partial or a closure the arguments' precision and device."""

    def __init__(self, own: list[Tensor], device: torch.device, dtype: torch.dtype | None) -> None:
        super().__init__()
        self._device, self._dtype = device, dtype
        self._made = set(map(id, own))
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}  # the original keeps its id taken
        self.read: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = replace_tensors((tuple(args), dict(kwargs or {})), self._in_place_of)
        result = func(*args, **kwargs)
        is_attribute = getattr(func, "__name__", "") == "__get__" and not isinstance(result, Tensor)
        if not is_attribute:
            self.read.update(map(id, tensors_in((args, kwargs))))
        self._made.update(map(id, tensors_in(as_tuple(result))))
        return result

    def _in_place_of(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self._made or tensor.grad_fn is not None:
            return tensor
        if id(tensor) not in self._copies:
            dtype = self._dtype if tensor.is_floating_point() else None
            copy = tensor.detach().to(self._device, dtype, copy=True)
            self._copies[id(tensor)] = tensor, copy.requires_grad_(tensor.requires_grad)
        return self._copies[id(tensor)][1]


@contextmanager
def _plain_arithmetic(device: torch.device, tf32: bool) -> Iterator[ExitStack]:
    with ExitStack() as stack:
        stack.enter_context(allowing_tf32(tf32))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if has_compiler():
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield stack


@contextmanager
def allowing_tf32(allowed: bool) -> Iterator[None]:
    """Sets both generations of PyTorch's switches, which raises an error where they disagree."""
    with _switches_lock, restoring_tf32():
        torch.set_float32_matmul_precision("high" if allowed else "highest")
        backends.cudnn.allow_tf32 = allowed
        for switch in (*_GPU_SWITCHES, *_CPU_SWITCHES):
            switch.fp32_precision = "tf32" if allowed and switch in _GPU_SWITCHES else "ieee"
        yield


@contextmanager
def restoring_tf32() -> Iterator[None]:
    before = [(switch, switch.fp32_precision) for switch in (*_GPU_SWITCHES, *_CPU_SWITCHES)]
    matmul, cudnn = "highest", True  # the old switches' values, if only the new were set
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = backends.cudnn.allow_tf32
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        backends.cudnn.allow_tf32 = cudnn
        for switch, precision in before:
            switch.fp32_precision = precision
